#include "../json/json.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "convert.h"

namespace feedline {
namespace {

using json::Problem, json::Token, json::Type;
using FieldTuple = std::tuple<size_t, std::string, Type, size_t, bool>;
using Names = std::optional<std::set<std::string>>;

void make_schema(json::Schema* self, const std::vector<FieldTuple>& given, size_t max_depth) {
  std::vector<json::Field> fields;
  for (const auto& [parent, key, type, bits, lenient] : given)
    fields.push_back({parent, key, type, bits, lenient});
  new (self) json::Schema(std::move(fields), max_depth);
}

// (values, offsets or None, valid or None) for each field, and the faults
nb::tuple parse(const json::Schema& schema, Data data, Integers starts, Integers ends) {
  json::Parsed parsed =
      without_gil([&] { return json::parse({data.bytes(), starts.span(), ends.span()}, schema); });
  nb::list columns, faults;
  for (json::Column& column : parsed.columns) {
    columns.append(nb::make_tuple(to_numpy(column.values),
                                  column.offsets.size() ? to_numpy(column.offsets) : nb::none(),
                                  column.missing ? to_numpy(column.valid) : nb::none()));
  }
  for (const json::Fault& fault : parsed.faults)
    faults.append(nb::make_tuple(fault.record, fault.problem, fault.field, fault.offset));
  return nb::make_tuple(columns, faults);
}

nb::list survey(Data data, Integers starts, Integers ends, Names keys, Names opaque,
                size_t max_depth, size_t max_keys) {
  json::SurveyScope scope{{}, std::move(opaque), max_depth, max_keys};
  if (keys) scope.keys.emplace(keys->begin(), keys->end());
  const auto tallies =
      without_gil([&] { return json::survey({data.bytes(), starts.span(), ends.span()}, scope); });
  nb::list places;
  for (const json::Tally& tally : tallies)
    places.append(nb::make_tuple(tally.parent, tally.key, tally.counts, tally.first,
                                 tally.fractions, tally.large));
  return places;
}

}  // namespace

void bind_json(nb::module_& module) {
  nb::enum_<Token>(module, "JsonToken")
      .value("NULL", Token::Null)
      .value("BOOL", Token::Bool)
      .value("NUMBER", Token::Number)
      .value("STRING", Token::String)
      .value("LIST", Token::List)
      .value("OBJECT", Token::Object);
  nb::enum_<Type>(module, "JsonType")
      .value("BOOL", Type::Bool)
      .value("INT", Type::Int)
      .value("UINT", Type::UInt)
      .value("FLOAT32", Type::Float32)
      .value("FLOAT64", Type::Float64)
      .value("TEXT", Type::Text)
      .value("JSON", Type::Json)
      .value("LIST", Type::List)
      .value("OBJECT", Type::Object);
  nb::enum_<Problem>(module, "JsonProblem")
      .value("NO_VALUE", Problem::NoValue)
      .value("NO_KEY", Problem::NoKey)
      .value("NO_COLON", Problem::NoColon)
      .value("NO_COMMA", Problem::NoComma)
      .value("OPEN_STRING", Problem::OpenString)
      .value("CONTROL", Problem::Control)
      .value("BAD_ESCAPE", Problem::BadEscape)
      .value("EXTRA_TEXT", Problem::ExtraText)
      .value("NOT_UTF8", Problem::NotUtf8)
      .value("TOO_DEEP", Problem::TooDeep)
      .value("WRONG_TYPE", Problem::WrongType)
      .value("FRACTION", Problem::Fraction)
      .value("OUT_OF_RANGE", Problem::OutOfRange)
      .value("ROUNDED", Problem::Rounded)
      .value("LONE_SURROGATE", Problem::LoneSurrogate)
      .value("REPEATED_KEY", Problem::RepeatedKey)
      .value("UNKNOWN_KEY", Problem::UnknownKey);
  nb::class_<json::Schema>(module, "JsonSchema").def("__init__", make_schema).def("parse", parse);

  module.def("survey_json", survey, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
             nb::arg().none(), nb::arg(), nb::arg());
  module.def("scan_json", [](Data data, const Scan& scan, bool in_array) {
    Frames frames = without_gil([&] { return json::scan_objects(data.bytes(), scan, in_array); });
    return nb::make_tuple(to_numpy(frames.starts), to_numpy(frames.ends), frames.damaged,
                          frames.consumed, frames.lines);
  });
  module.def("quote_json", [](Data data, Integers offsets) {
    Packed quoted =
        without_gil([&] { return json::quote(Spans::packed(data.bytes(), offsets.span())); });
    return to_numpy(quoted);
  });
}

}  // namespace feedline
