// Picking rows out of several blocks at once, which saves joining or interleaving them first.
#pragma once

#include <variant>
#include <vector>

#include "../common/buffer.h"
#include "stack.h"

namespace feedline {

struct ColumnPart {
  Bytes data;
  Offsets offsets;  // for strings; empty for rows of a fixed size
};

using StackPart = std::variant<Bytes, Unstacked>;

// Rows [first, first + count) of what some parts give by taking turns, `share` rows at a time.
// Each part has `length` rows. A block by itself is a rotation of one part.
struct Rotation {
  uint32_t parts, length, share, first, count;
};

class Gather {
 public:
  // `index` counts the rows of all rotations end to end. The rotations must outlive this.
  Gather(Offsets index, std::span<const Rotation> rotations);

  // `parts` are one column's, of each rotation in turn.
  Buffer<uint8_t> fixed(std::span<const ColumnPart> parts, size_t row_size) const;
  Packed strings(std::span<const ColumnPart> parts) const;
  // Fills `rows` as `fixed` would, from parts that may be unstacked. No row may be picked twice.
  void stack(std::span<const StackPart> parts, size_t row_size, std::span<uint8_t> rows) const;

 private:
  struct Place {
    uint32_t part, row;
  };
  struct Stretch {
    size_t part, start, rows;
  };
  // Consecutive picks, and the rows that they are the first to reach.
  struct Step {
    std::span<const Place> places;
    std::vector<Stretch> reached;
  };

  void place_few(Offsets index);
  template <class PlaceOf>
  void place_most(Offsets index, PlaceOf place_of);
  Buffer<Place> all_places() const;
  std::vector<Stretch> stretches(uint64_t from, uint64_t to) const;
  static void append_strings(std::span<const ColumnPart> parts, std::span<const Place> places,
                             Packed& packed);

  std::span<const Rotation> rotations_;
  std::vector<uint64_t> starts_{0};    // of each rotation's rows, and their end
  std::vector<uint32_t> first_parts_;  // by rotation
  std::vector<size_t> lengths_;        // by part
  Buffer<Place> places_;
  std::vector<Step> steps_;  // none, unless most rows are picked
};

// `size` rows: run i, which is rows [offsets[i], offsets[i + 1]) of `values`, from starts[i] on,
// and `filler` in every other. The runs must rise.
Buffer<uint8_t> pad_runs(Bytes values, Bytes filler, Offsets starts, Offsets offsets, size_t size);

// What some inputs give by taking `turns` turns of `size` bytes. Each is in consecutive pieces.
Buffer<uint8_t> take_turns(std::span<const std::vector<Bytes>> inputs, size_t size, size_t turns);

// Run i fills [offsets[i], offsets[i + 1]) with the numbers from starts[i] on.
Buffer<int64_t> expand_ranges(Offsets starts, Offsets offsets);

Packed join_strings(std::span<const ColumnPart> parts);

}  // namespace feedline
