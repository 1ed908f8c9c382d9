#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <deque>

#include "../example/example.h"
#include "convert.h"

namespace feedline {
namespace {

using KeyTuple = std::tuple<std::string, Kind, bool>;

FeatureKey to_key(const KeyTuple& key) {
  const auto& [name, kind, sequence] = key;
  return {name, kind, sequence};
}

// Names come from the file, so they need not be UTF-8.
nb::bytes to_bytes(const std::string& name) { return nb::bytes(name.data(), name.size()); }

nb::tuple parse(Data data, Integers starts, Integers ends, const std::vector<KeyTuple>& wanted,
                bool exhaustive) {
  std::vector<FeatureKey> keys;
  for (const KeyTuple& key : wanted) keys.push_back(to_key(key));
  const Spans records{data.bytes(), starts.span(), ends.span()};
  ParsedExamples parsed = without_gil([&] { return parse_examples(records, keys, exhaustive); });

  nb::list features, faults;
  for (size_t i = 0; i < keys.size(); ++i) {
    FeatureValues& feature = parsed.features[i];
    const nb::object values = keys[i].kind == Kind::Float   ? to_numpy(feature.floats)
                              : keys[i].kind == Kind::Int64 ? to_numpy(feature.integers)
                                                            : nb::object(to_numpy(feature.strings));
    features.append(nb::make_tuple(values, to_numpy(feature.counts), feature.uniform,
                                   keys[i].sequence ? to_numpy(feature.steps) : nb::none()));
  }
  for (const auto& [record, problem, name, found] : parsed.faults)
    faults.append(nb::make_tuple(record, problem, to_bytes(name), found));
  return nb::make_tuple(features, faults);
}

nb::tuple survey(Data data, Integers starts, Integers ends) {
  const Spans records{data.bytes(), starts.span(), ends.span()};
  const Survey found = without_gil([&] { return survey_examples(records); });
  nb::list keys;
  for (const auto& [name, kind, sequence] : found.keys)
    keys.append(nb::make_tuple(to_bytes(name), kind, sequence));
  return nb::make_tuple(keys, found.malformed);
}

nb::tuple encode(const std::vector<nb::tuple>& features, size_t rows, bool framed) {
  std::deque<Borrowed<char>> data;
  std::deque<Borrowed<int64_t>> offsets;
  const auto bytes = [&](nb::handle from) {
    return from.is_none() ? Bytes{} : data.emplace_back(from).bytes();
  };
  const auto integers = [&](nb::handle from) {
    return from.is_none() ? Offsets{} : offsets.emplace_back(from).span();
  };
  std::vector<FeatureColumn> columns;
  for (const nb::tuple& f : features) {
    columns.push_back({to_key(nb::cast<KeyTuple>(f[0])), bytes(f[1]), integers(f[2]),
                       integers(f[3]), integers(f[4]), bytes(f[5])});
  }
  Packed encoded = without_gil([&] { return encode_examples(columns, rows, framed); });
  return to_numpy(encoded);
}

}  // namespace

void bind_examples(nb::module_& module) {
  nb::enum_<Kind>(module, "Kind")
      .value("NONE", Kind::None)
      .value("BYTES", Kind::Bytes)
      .value("FLOAT", Kind::Float)
      .value("INT64", Kind::Int64);
  nb::enum_<Problem>(module, "Problem")
      .value("MALFORMED", Problem::Malformed)
      .value("WRONG_KIND", Problem::WrongKind)
      .value("UNLISTED", Problem::Unlisted);
  module.def("parse_examples", parse);
  module.def("survey_examples", survey);
  module.def("encode_examples", encode);
}

}  // namespace feedline
