// Decoding the common pages of flat columns of numbers: PLAIN or dictionary, of either version.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "values.h"

namespace feedline::parquet {

enum Codec { kUncompressed = 0, kSnappy = 1, kZstd = 6 };  // as in parquet.thrift

// All throw if they fail.
struct Source {
  std::function<void(uint64_t start, size_t size, char* to)> read;
  // Gives `size` bytes, which last until the next call.
  std::function<Bytes(Bytes compressed, size_t size)> decompress;
  // gzip's CRC of the parts end to end.
  std::function<uint32_t(std::initializer_list<Bytes> parts)> crc32;
};

// A column chunk, and how far it has been read.
struct Column {
  uint64_t at = 0, end = 0;  // its unread bytes in the file
  size_t width = 0;          // of a value: 4 or 8
  bool nullable = false;

  bool begun = false;
  std::optional<Bytes> dictionary;
  Buffer<char> kept;  // the dictionary, once it must outlast the buffer that it came in
  // These count from the first row of the batch. Its last page may reach into later batches.
  size_t fetched = 0, decoded = 0;
  Buffer<char> spare;     // the values past the batch
  Buffer<uint8_t> valid;  // a byte for each row, up to the last page that had a null
};

// Some columns of a row group, read in batches.
class PageDecoder {
 public:
  PageDecoder(std::vector<Column> columns, Codec codec, size_t rows);
  PageDecoder(const PageDecoder&) = delete;

  // Writes each column's next `rows` values to its output, and gives its bitmap of valid rows,
  // which is empty if all are. After it throws Declined, the decoder is of no more use.
  std::vector<Buffer<uint8_t>> read(size_t rows, std::span<const std::span<char>> outputs,
                                    const Source& source);

 private:
  std::vector<Column> columns_;
  Codec codec_;
  size_t left_;
};

}  // namespace feedline::parquet
