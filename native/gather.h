// Picking rows out of several blocks at once, which saves joining them first.
#pragma once

#include <vector>

#include "buffer.h"

namespace feedline {

struct ColumnPart {
  Bytes data;
  Offsets offsets;  // for strings; empty for rows of a fixed size
};

class Gather {
 public:
  // `index` counts the rows of all parts end to end, and `lengths` gives the rows in each part.
  Gather(Offsets index, Offsets lengths);

  Buffer<uint8_t> fixed(std::span<const ColumnPart> parts, size_t row_size) const;
  Packed strings(std::span<const ColumnPart> parts) const;

 private:
  struct Place {
    uint32_t part, row;
  };
  template <size_t N>
  void copy_rows(std::span<const ColumnPart> parts, size_t row_size, uint8_t* out) const;

  Offsets lengths_;
  Buffer<Place> places_;
};

}  // namespace feedline
