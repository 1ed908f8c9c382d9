// The vector ways to read a cell as a number. They load bytes around the cell, so it needs padding.
// An empty cell gives zero. A cell that they give up on may still be a number.
#pragma once

#include <limits>

#include "four_numbers.h"

namespace feedline {

template <class Simd, class Number>
bool read_number(const char* cell, size_t size, const NumberForm& form, Number& value) {
  const bool negative = (*cell == '-') & (size != 0);
  const size_t digits = size - negative;
  if constexpr (std::is_floating_point_v<Number>) {
    if (digits <= kDigits && short_decimal<Simd>(cell + size, digits, negative, form.point, value))
      return true;
    return digits < 3 * kDigits &&
           long_decimal<Simd>({cell + negative, digits}, negative, form.point, value);
  } else {
    if (digits > kDigits) return false;
    const Digits read = Simd::digits(cell + size, digits, '.');
    value = static_cast<int64_t>((read.value ^ (0 - uint64_t{negative})) + negative);
    const bool loses_zero = form.refuses_zeros & (*cell == '0') & (size > 1);
    return read.ok & !read.tail & (digits >= negative) & !loses_zero & (value >= form.low) &
           (value <= form.high);
  }
}

constexpr size_t kTileRows = 256;  // at most
constexpr int64_t kExactInFloat = 1 << 24;

// In a stack of floats, a double must stay finite and an integer exact.
template <class Stored, class Number>
bool fits(Number value) {
  if constexpr (std::is_same_v<Stored, Number> || std::is_integral_v<Stored>) {
    return true;
  } else if constexpr (std::is_integral_v<Number>) {
    return (value >= -kExactInFloat) & (value <= kExactInFloat);
  } else {
    return !(std::abs(value) > std::numeric_limits<Stored>::max());
  }
}

// One column of a tile.
struct Cells {
  const char* text;
  const uint32_t* bounds;
  size_t rows, stride;
  uint32_t gap;  // the delimiter's size
  std::optional<char> quote;

  const char* start(size_t row) const { return text + bounds[row * stride]; }
  uint32_t size(size_t row) const { return bounds[row * stride + 1] - bounds[row * stride] - gap; }
};

// The rows of a tile that a way of reading leaves to the next.
struct Left {
  size_t count = 0;
  uint8_t rows[kTileRows];

  void add(size_t row) { rows[count++] = static_cast<uint8_t>(row); }
  std::span<const uint8_t> view() const { return {rows, count}; }
};

// Puts row r at out[r * width], four rows at a time and then one by one.
template <class Simd, class Number, class Stored>
Left read_quickly(const Cells cells, const NumberForm form, Stored* out, size_t width) {
  Left singles, left;
  size_t first = 0;
  for (; first + 4 <= cells.rows; first += 4) {
    const char* ends[4];
    uint32_t sizes[4];
    for (size_t i = 0; i < 4; ++i) sizes[i] = cells.size(first + i);
    unsigned read = 0;
    Number values[4] = {};
    if (std::max({sizes[0], sizes[1], sizes[2], sizes[3]}) <= kDigits) {
      for (size_t i = 0; i < 4; ++i) ends[i] = cells.start(first + i) + sizes[i];
      read = FourNumbers<Simd, Number>::read(ends, sizes, form, values);
    } else if constexpr (std::is_floating_point_v<Number>) {
      Bytes texts[4];
      for (size_t i = 0; i < 4; ++i) texts[i] = {cells.start(first + i), sizes[i]};
      read = FourNumbers<Simd, Number>::read_long(texts, form, values);
    }
    for (size_t i = 0; i < 4; ++i) out[(first + i) * width] = static_cast<Stored>(values[i]);
    for (unsigned rest = read ^ 15; rest; rest &= rest - 1)
      singles.add(first + std::countr_zero(rest));
  }
  while (first < cells.rows) singles.add(first++);
  for (const size_t row : singles.view()) {
    const char* const cell = cells.start(row);
    const uint32_t size = cells.size(row);
    // Some files have quotes around every number, or a space before each.
    const bool quoted = size > 2 && *cell == cells.quote, spaced = size > 1 && *cell == ' ';
    const uint32_t before = quoted | spaced;
    Number value{};
    if (read_number<Simd>(cell + before, size - before - quoted, form, value) &&
        fits<Stored>(value)) {
      out[row * width] = static_cast<Stored>(value);
    } else {
      left.add(row);
    }
  }
  return left;
}

}  // namespace feedline
