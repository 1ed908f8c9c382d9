#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "../common/decimals.h"
#include "../csv/decode.h"
#include "convert.h"

namespace feedline {
namespace {

using namespace nb::literals;

// Python describes these with named tuples, which unlike classes made here can be pickled.
using DialectTuple = std::tuple<std::string, bool, std::optional<char>, std::optional<char>>;
using RuleTuple =
    std::tuple<int, bool, int64_t, int64_t, char, std::vector<std::string>, nb::bytes, bool>;
using OutputTuple = std::tuple<size_t, size_t, bool>;

Dialect dialect_of(const DialectTuple& given) {
  const auto& [delimiter, spaced, quote, escape] = given;
  if (delimiter.empty()) throw nb::value_error("the delimiter is empty");
  return {delimiter, spaced, quote, escape};
}

template <class Float>
nb::object decimals(Data data, Integers offsets, size_t nulls) {
  const Spans cells = Spans::packed(data.bytes(), offsets.span());
  auto values = without_gil([&] { return parse_decimals<Float>(cells, nulls); });
  return values ? to_numpy(*values) : nb::none();
}

template <class T>
nb::object array_or_none(Buffer<T>& buffer) {
  return buffer.size() ? to_numpy(buffer) : nb::none();
}

nb::tuple decode(Data data, Integers starts, Integers ends, const DialectTuple& dialect,
                 size_t fields, Integers positions, const std::vector<RuleTuple>& rules,
                 Integers rule_numbers, const std::vector<OutputTuple>& outputs, bool portable) {
  DecodePlan plan{dialect_of(dialect), fields, {}, {}, positions.span(), rule_numbers.span()};
  for (const auto& [type, inferred, low, high, point, markers, fill, has_default] : rules)
    plan.rules.push_back({static_cast<CellType>(type), inferred, low, high, point, markers,
                          std::string(fill.c_str(), fill.size()), has_default});
  for (const auto& [width, item_size, floating] : outputs)
    plan.outputs.push_back({width, item_size, floating});

  const Spans records{data.bytes(), starts.span(), ends.span()};
  Decoded done = sized(records.data.size(), [&] { return decode_csv(records, plan, portable); });
  nb::list arrays;
  for (Values& values : done.outputs)
    arrays.append(nb::make_tuple(to_numpy(values.data), array_or_none(values.offsets),
                                 array_or_none(values.valid), values.ascii));
  return nb::make_tuple(
      arrays, nb::make_tuple(to_numpy(done.uneven_rows), to_numpy(done.uneven_counts)),
      nb::make_tuple(to_numpy(done.odd_rows), to_numpy(done.odd_columns), to_numpy(done.odd_cells)),
      to_numpy(done.merged_rows));
}

}  // namespace

void bind_csv(nb::module_& module) {
  module.def("parse_float32", decimals<float>);
  module.def("parse_float64", decimals<double>);

  module.def(
      "scan_csv",
      [](Data data, const Scan& scan, const DialectTuple& given, bool portable) {
        const Dialect dialect = dialect_of(given);
        const auto run = [&] { return scan_csv(data.bytes(), scan, dialect, portable); };
        Frames frames = sized(data.bytes().size() / 8, run);
        return nb::make_tuple(to_numpy(frames.starts), to_numpy(frames.ends), frames.damaged,
                              frames.consumed, frames.lines);
      },
      "data"_a, "scan"_a, "dialect"_a, "portable"_a = false);
  module.def("decode_csv", decode);

  module.def("count_fields",
             [](Data data, Integers starts, Integers ends, const DialectTuple& given) {
               const Spans records{data.bytes(), starts.span(), ends.span()};
               const Dialect dialect = dialect_of(given);
               std::vector<int64_t> counts(records.size());
               for (size_t i = 0; i < counts.size(); ++i)
                 counts[i] = std::max<int64_t>(count_fields(records[i], dialect), 0);
               return counts;
             });
  module.def("split_record", [](Bytes record, const DialectTuple& dialect, size_t most) {
    return split_record(record, dialect_of(dialect), most);
  });
  module.def("count_looks", [](Data data, Integers offsets, size_t width, char point,
                               const std::vector<std::string>& markers) {
    const Spans cells = Spans::packed(data.bytes(), offsets.span());
    Buffer<int64_t> counts = without_gil([&] { return count_looks(cells, width, point, markers); });
    return to_numpy(counts);
  });
  module.def("join_csv", [](Data data, Integers offsets, const Borrowed<bool>& valid, size_t rows,
                            Integers firsts, Integers strides, Integers styles) {
    const Spans cells = Spans::packed(data.bytes(), offsets.span());
    Packed lines = without_gil([&] {
      return join_csv(cells, valid.span(), rows, firsts.span(), strides.span(), styles.span());
    });
    return to_numpy(lines);
  });
}

}  // namespace feedline
