// The 16-byte cells of NumPy's StringDType arrays. Text of up to 15 bytes lies in the cell itself,
// followed by zeros and a last byte that tells the size (NEP 55). Reading and writing such
// cells here takes a few instructions, where NumPy's functions take a call and several branches.
#pragma once

#include <array>

#include "../common/buffer.h"

namespace feedline {

class ShortCells {
 public:
  static constexpr size_t kCell = 16;
  using Cell = std::array<char, kCell>;

  // NumPy does not promise the layout, so it is learned from `pack(text)`, which gives NumPy's own
  // cell. If that differs for any size, no cell counts as short, and NumPy's functions do it all.
  template <class Pack>
  static ShortCells like(Pack pack) {
    constexpr Bytes kSample = "abcdefghijklmnop";
    ShortCells cells;
    cells.sizes_.fill(kCell);
    for (uint8_t size = 0; size < kCell; ++size) {
      Cell expected{};
      kSample.copy(expected.data(), size);
      const Cell given = pack(kSample.substr(0, size));
      expected.back() = cells.ends_[size].back() = given.back();
      std::fill_n(cells.masks_[size].data(), size, '\xff');
      uint8_t& known = cells.sizes_[static_cast<uint8_t>(given.back())];
      if (given != expected || std::exchange(known, size) != kCell) return {};
    }
    cells.limit_ = kCell;
    return cells;
  }

  // Fills an unused cell. Returns false if the text is long, or if `data` has fewer than the 16
  // bytes that this loads from `start` on.
  bool write(Bytes data, size_t start, size_t size, char* cell) const {
    if (size >= limit_ || start > data.size() || data.size() - start < kCell) return false;
    Cell text = load<Cell>(&data[start]);
    for (size_t i = 0; i < kCell; ++i) text[i] = (text[i] & masks_[size][i]) | ends_[size][i];
    std::memcpy(cell, &text, kCell);
    return true;
  }

  // Sets `text` to the cell's own text. Returns false if the text lies elsewhere.
  bool read(const char* cell, Bytes& text) const {
    if (!limit_) return false;  // The layout is unknown, and so is the size of a cell.
    const size_t size = sizes_[static_cast<uint8_t>(cell[kCell - 1])];
    text = {cell, size};
    return size < kCell;
  }

 private:
  // For each size, the bytes that are text and what follows them.
  std::array<Cell, kCell> masks_{}, ends_{};
  std::array<uint8_t, 256> sizes_{};  // by a cell's last byte
  size_t limit_ = 0;                  // Shorter text fits in a cell. 0 if the layout is unknown.
};

}  // namespace feedline
