#include "../text.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "convert.h"

namespace feedline {
namespace {

template <class Kernel>
auto on_strings(Data data, Integers offsets, Kernel kernel) {
  const Spans strings = Spans::packed(data.bytes(), offsets.span());
  const size_t size = strings.size() ? strings.ends.back() - strings.starts.front() : 0;
  return sized(size, [&] { return kernel(strings); });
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
      .def("find_all", [](const WordTable& table, Data data, Integers offsets, int64_t absent) {
        auto positions = on_strings(
            data, offsets, [&](const Spans& words) { return table.find_all(words, absent); });
        return to_numpy(positions);
      });
}

}  // namespace feedline
