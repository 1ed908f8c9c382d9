// The decoder of Parquet pages, on a local file.
#include "../parquet/pages.h"

#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "convert.h"

#ifndef _WIN32
#include <unistd.h>
#endif

namespace feedline {
namespace {

using namespace parquet;

// Its bytes [start, stop), the width of a value, and whether it is nullable.
using Chunk = std::tuple<uint64_t, uint64_t, size_t, bool>;

void create(PageDecoder* self, const std::vector<Chunk>& chunks, int codec, size_t rows) {
  if (codec != kUncompressed && codec != kSnappy && codec != kZstd)
    throw nb::value_error("no such codec");
  std::vector<Column> columns(chunks.size());
  for (size_t i = 0; i < chunks.size(); ++i)
    std::tie(columns[i].at, columns[i].end, columns[i].width, columns[i].nullable) = chunks[i];
  new (self) PageDecoder(std::move(columns), static_cast<Codec>(codec), rows);
}

nb::object view_of(Bytes bytes) {
  PyObject* view =
      PyMemoryView_FromMemory(const_cast<char*>(bytes.data()), bytes.size(), PyBUF_READ);
  if (!view) throw nb::python_error();
  return nb::steal(view);
}

// Fills the buffers, and gives a bitmap or None for each. Gives None if the decoder declines.
nb::object read_batch(PageDecoder& decoder, [[maybe_unused]] int file, size_t rows,
                      nb::list buffers, nb::handle decompress, nb::handle crc32) {
  std::vector<Borrowed<char>> held;
  std::vector<std::span<char>> outputs;
  for (const nb::handle buffer : buffers) {
    const Bytes bytes = held.emplace_back(buffer).bytes();
    outputs.emplace_back(const_cast<char*>(bytes.data()), bytes.size());
  }
  std::vector<Borrowed<char>> made;
  Source source;
  source.read = [&]([[maybe_unused]] uint64_t start, size_t size, [[maybe_unused]] char* to) {
#ifdef _WIN32
    require(!size);
#else
    require(pread(file, to, size, start) == static_cast<ssize_t>(size));
#endif
  };
  const auto call_decompress = [&](Bytes compressed, size_t size) {
    made.clear();
    return made.emplace_back(decompress(view_of(compressed), size)).bytes();
  };
  const auto call_crc32 = [&](std::initializer_list<Bytes> parts) {
    uint32_t crc = 0;
    for (const Bytes part : parts)
      if (!part.empty()) crc = nb::cast<uint32_t>(crc32(view_of(part), crc));
    return crc;
  };
  const auto decode = [&] {
    const ReleasedGil released;
    source.decompress = [&](Bytes compressed, size_t size) {
      return released.with_gil([&] { return call_decompress(compressed, size); });
    };
    source.crc32 = [&](auto parts) { return released.with_gil([&] { return call_crc32(parts); }); };
    return decoder.read(rows, outputs, source);
  };
  try {
    nb::list bitmaps;
    for (auto& bitmap : decode()) bitmaps.append(bitmap.size() ? to_numpy(bitmap) : nb::none());
    return bitmaps;
  } catch (const Declined&) {
    return nb::none();
  }
}

}  // namespace

void bind_pages(nb::module_& module) {
  nb::class_<PageDecoder>(module, "PageDecoder")
      .def("__init__", create)
      .def("read", read_batch, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
}

}  // namespace feedline
