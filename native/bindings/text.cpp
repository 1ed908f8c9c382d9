#include "../text/text.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "../text/fingerprint.h"
#include "../text/word_table.h"
#include "convert.h"

namespace feedline {
namespace {

template <class Kernel>
auto on_strings(Data data, Integers offsets, Kernel kernel) {
  const Spans strings = Spans::packed(data.bytes(), offsets.span());
  const size_t size = strings.size() ? strings.ends.back() - strings.starts.front() : 0;
  return sized(size, [&] { return kernel(strings); });
}

// Looks up each column of a matrix of strings in its own table.
nb::object find_in_columns(const std::vector<const WordTable*>& tables, Data data, Integers offsets,
                           const std::vector<int64_t>& absent) {
  if (tables.empty() || absent.size() != tables.size() || std::ranges::count(tables, nullptr))
    throw nb::value_error("there must be a table and a default for each column");
  auto positions = on_strings(data, offsets, [&](const Spans& words) {
    Buffer<int64_t> found;
    found.extend(words.size());
    for (size_t i = 0; i < tables.size(); ++i)
      tables[i]->find_all(words, {i, tables.size()}, absent[i], found.data());
    return found;
  });
  return to_numpy(positions);
}

// For each number in a matrix, how many of its column's sorted boundaries are at or below it. NaN
// gets the next number after those. Column i has boundaries[offsets[i]:offsets[i + 1]].
nb::object bucketize(const Borrowed<double>& given, const Borrowed<double>& all_boundaries,
                     Integers given_offsets) {
  const auto values = given.span(), boundaries = all_boundaries.span();
  const Offsets offsets = given_offsets.span();
  if (offsets.size() < 2 || values.size() % (offsets.size() - 1) || offsets.front() < 0 ||
      !std::ranges::is_sorted(offsets) || size_t(offsets.back()) > boundaries.size())
    throw nb::value_error("the boundaries do not fit the columns");
  auto buckets = sized(values.size_bytes(), [&] {
    Buffer<int64_t> found;
    int64_t* out = found.extend(values.size());
    for (size_t i = 0, column = 0; i < values.size(); ++i) {
      const double* const own = boundaries.data() + offsets[column];
      const size_t count = offsets[column + 1] - offsets[column];
      size_t below = 0;  // A binary search with no branch to mispredict.
      for (size_t left = count + 1; left > 1; left -= left / 2)
        below += (own[below + left / 2 - 1] <= values[i]) * (left / 2);
      out[i] = values[i] == values[i] ? below : count + 1;
      column = column + 2 == offsets.size() ? 0 : column + 1;
    }
    return found;
  });
  return to_numpy(buckets);
}

}  // namespace

void bind_text(nb::module_& module) {
  module.def("split_words", [](Data data, Integers offsets) {
    Tokens tokens = on_strings(data, offsets, split_words);
    return nb::make_tuple(to_numpy(tokens.words), to_numpy(tokens.offsets));
  });
  module.def("scan_sentences", [](Data data, const Scan& scan, char newline, bool comments) {
    Frames frames =
        without_gil([&] { return scan_sentences(data.bytes(), scan, newline, comments); });
    return nb::make_tuple(to_numpy(frames.starts), to_numpy(frames.ends), frames.damaged,
                          frames.consumed, frames.lines);
  });

  nb::class_<WordTable>(module, "WordTable")
      .def("__init__",
           [](WordTable* table, Data data, Integers offsets) {
             new (table) WordTable(Spans::packed(data.bytes(), offsets.span()));
           })
      .def("find", [](const WordTable& table, Data word) { return table.find(word.bytes()); })
      .def("find_all",
           [](const WordTable& table, Data data, Integers offsets, int64_t absent) {
             return find_in_columns({&table}, data, offsets, {absent});
           })
      .def("count",
           [](WordTable& table, Data data, Integers offsets, size_t column, size_t width,
              Integers weights) {
             on_strings(data, offsets, [&](const Spans& words) {
               table.count(words, {column, width}, weights.span());
             });
           })
      .def("counted", [](const WordTable& table, int64_t least) {
        auto [words, counts] = without_gil([&] { return table.counted(least); });
        return nb::make_tuple(to_numpy(words), to_numpy(counts));
      });
  module.def("find_in_columns", find_in_columns);
  module.def("rank_words", [](Data data, Integers offsets, Integers counts) {
    auto order = on_strings(data, offsets,
                            [&](const Spans& words) { return rank_words(words, counts.span()); });
    return to_numpy(order);
  });
  module.def("bucketize", bucketize);

  module.def("fingerprint", [](Data text) { return fingerprint(text.bytes()); });
  module.def("fingerprints", [](Data data, Integers offsets, uint64_t buckets) {
    auto hashes = on_strings(data, offsets, [=](const Spans& words) {
      return fingerprints(words.size(), [words](size_t i) { return words[i]; }, buckets);
    });
    return to_numpy(hashes);
  });
}

}  // namespace feedline
