#include <string>

#include "../json/json.h"
#include "check.h"

using namespace feedline;
using namespace feedline::json;

namespace {

// A schema with the places that a survey found. `choice` varies the types of the scalars.
std::vector<Field> fields_of(const std::deque<Tally>& tallies, size_t choice) {
  std::vector<Field> fields;
  std::vector<size_t> numbers;  // SIZE_MAX for a place under a value of another type
  for (const Tally& tally : tallies) {
    const size_t parent = fields.empty() ? 0 : numbers[tally.parent];
    const Type container = tally.key ? Type::Object : Type::List;
    if (!fields.empty() && (parent == SIZE_MAX || fields[parent].type != container)) {
      numbers.push_back(SIZE_MAX);
      continue;
    }
    const Type type = tally.key == "j"                                 ? Type::Json  // opaque
                      : fields.empty() || tally.first == Token::Object ? Type::Object
                      : tally.first == Token::List                     ? Type::List
                                                                       : Type(choice++ % 7);
    numbers.push_back(fields.size());
    fields.push_back({parent, tally.key.value_or(""), type, 8u << choice % 4, choice % 3 > 0});
  }
  return fields;
}

// Every column has one value for each record or list item, and offsets that fit its data.
void check_sizes(const Schema& schema, const Parsed& parsed, size_t field, size_t size) {
  const Column& column = parsed.columns[field];
  const Type type = schema.fields[field].type;
  if (type != Type::Object) check(column.valid.size() == size);
  if (column.offsets.size()) {
    check(column.offsets.size() == size + 1 && std::ranges::is_sorted(column.offsets.view()));
    size = column.offsets[size];
    check(type == Type::List || column.values.size() == size);
  } else if (type != Type::Object) {
    check(column.values.size() == size * (type == Type::Bool ? 1 : type == Type::Float32 ? 4 : 8));
  }
  for (const size_t child : schema.children[field].numbers)
    check_sizes(schema, parsed, child, size);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  const Input input(bytes, size);
  const Frames frames = scan_both_ways(input, [&](Bytes data, const Scan& scan) {
    return input.flags & 4 ? scan_lines(data, scan, '\n', true)
                           : scan_objects(data, scan, input.flags & 8);
  });
  const Spans records{input.data, frames.starts.view(), frames.ends.view()};

  const SurveyScope scope{{}, std::set<std::string>{"j"}, 8, 1000};
  const Schema schema(fields_of(survey(records, scope), input.cut), 8);
  const Parsed parsed = parse(records, schema);
  check_sizes(schema, parsed, 0, records.size());

  // A record is judged the same whatever comes before it.
  auto fault = parsed.faults.begin();
  for (size_t i = 0; i < records.size(); ++i) {
    const Spans one{input.data, records.starts.subspan(i, 1), records.ends.subspan(i, 1)};
    for (const Fault& alone : parse(one, schema).faults) {
      check(fault != parsed.faults.end() && fault->record == i && fault->offset == alone.offset);
      check(fault++->problem == alone.problem && alone.offset <= records[i].size());
    }
  }
  check(fault == parsed.faults.end());

  // A quoted string parses to itself, unless it is not UTF-8.
  const Packed quoted = quote(records);
  const Bytes text(reinterpret_cast<const char*>(quoted.data.view().data()), quoted.data.size());
  const Schema string({{0, "", Type::Text, 0, false}}, 1);
  const Parsed back = parse(Spans::packed(text, quoted.offsets.view()), string);
  for (const Fault& bad : back.faults) check(bad.problem == Problem::NotUtf8);
  if (back.faults.empty())
    check(std::ranges::equal(back.columns[0].values.view(), pack(records).data.view()));
  return 0;
}
