#include "stack.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "../common/buffer.h"

namespace feedline {
namespace {

// Neighbouring columns write to the same cache lines, and this many lines stay in the cache.
constexpr size_t kTileRows = 128;
constexpr int kExactInFloat = 1 << 24;

// Calls `use` with a zero of the type. Gives its result, or zero for an unknown letter.
template <class Use>
auto with_type(char type, Use use) {
  switch (type) {
    case 'c': return use(int8_t{});
    case 'C': return use(uint8_t{});
    case 's': return use(int16_t{});
    case 'S': return use(uint16_t{});
    case 'i': return use(int32_t{});
    case 'I': return use(uint32_t{});
    case 'l': return use(int64_t{});
    case 'L': return use(uint64_t{});
    case 'f': return use(float{});
    case 'g': return use(double{});
    default: return decltype(use(float{})){};
  }
}

// Errs on the safe side: large integers that float does hold exactly are refused too.
template <class From>
bool fits_float(From value) {
  if constexpr (std::is_same_v<From, double>)
    return !(std::abs(value) > std::numeric_limits<float>::max()) | std::isinf(value);
  else if constexpr (std::is_same_v<From, float> || sizeof(From) <= 2)
    return true;
  else if constexpr (std::is_signed_v<From>)
    return (-kExactInFloat <= value) & (value <= kExactInFloat);
  else
    return value <= From{kExactInFloat};
}

void prefetch(const void* start, size_t size) {
  for (size_t at = 0; at < size; at += 64) PREFETCH(static_cast<const char*>(start) + at);
}

// Moves a few rows of a few columns to their places. Compilers do that in vector registers.
template <size_t kColumns, size_t kRows, class From, class To>
void transpose(const char* const* from, size_t row, To* to, size_t stride) {
  To rows[kRows][kColumns];
  for (size_t column = 0; column < kColumns; ++column)
    for (size_t i = 0; i < kRows; ++i)
      rows[i][column] = static_cast<To>(load<From>(from[column] + (row + i) * sizeof(From)));
  for (size_t i = 0; i < kRows; ++i) std::memcpy(to + (row + i) * stride, rows[i], sizeof rows[i]);
}

template <class From>
const char* address(const NumberColumn& column, size_t row) {
  return static_cast<const char*>(column.values) + (column.offset + row) * sizeof(From);
}

// `count` rows of neighbouring columns of one type. It asks for the `next` rows meanwhile.
template <size_t kColumns, class To>
bool stack_columns(const NumberColumn* columns, size_t first, size_t count, size_t next, To* to,
                   size_t stride) {
  return with_type(columns->type, [&]<class From>(From) {
    if constexpr (std::is_floating_point_v<From> && !std::is_floating_point_v<To>) {
      return false;
    } else {
      const char* from[kColumns];
      for (size_t i = 0; i < kColumns; ++i) {
        from[i] = address<From>(columns[i], first);
        prefetch(from[i] + count * sizeof(From), next * sizeof(From));
      }
      size_t row = 0;
      for (; row + 4 <= count; row += 4) transpose<kColumns, 4, From>(from, row, to, stride);
      for (; row < count; ++row) transpose<kColumns, 1, From>(from, row, to, stride);
      return true;
    }
  });
}

// Stacks the tile of rows from `start` on. The processor cannot foresee the reads of the next tile,
// nor any writes to `next_to`, so it asks for those meanwhile.
template <class To>
bool stack_tile(const Unstacked& rows, size_t start, To* to, const To* next_to) {
  constexpr size_t kTogether = sizeof(To) == 4 ? 4 : 1;  // Other sizes gain nothing.
  const size_t count = std::min(kTileRows, rows.count - start), width = rows.columns.size();
  const size_t next = std::min(kTileRows, rows.count - start - count);
  for (size_t i = 0, taken = 0; i < width; i += taken) {
    const NumberColumn* const own = &rows.columns[i];
    const auto alike = [=](const NumberColumn& other) { return other.type == own->type; };
    taken = i + kTogether <= width && std::all_of(own, own + kTogether, alike) ? kTogether : 1;
    if (next_to) prefetch(next_to + i * next, taken * next * sizeof(To));
    const auto stack = taken > 1 ? stack_columns<kTogether, To> : stack_columns<1, To>;
    if (!stack(own, rows.first + start, count, next, to + i, width)) return false;
  }
  return true;
}

// Whether a tile's floats hold their values. Only a large float can have lost one.
bool tile_fits(const Unstacked& rows, size_t start, std::span<const float> tile) {
  int large = 0;
  for (const float value : tile) large |= std::abs(value) >= kExactInFloat;
  return !large || std::ranges::all_of(rows.columns, [&](const NumberColumn& column) {
    return with_type(column.type, [&]<class From>(From) {
      for (size_t i = 0; i < tile.size() / rows.columns.size(); ++i)
        if (!fits_float(load<From>(address<From>(column, rows.first + start + i)))) return false;
      return true;
    });
  });
}

}  // namespace

size_t size_of_type(char type) {
  return with_type(type, [](auto zero) { return sizeof zero; });
}

bool Unstacked::always_fits() const {
  return type != 'f' || std::ranges::all_of(columns, [](const NumberColumn& column) {
           return column.type == 'f' || size_of_type(column.type) <= 2;
         });
}

bool Unstacked::stack(void* matrix) const {
  const bool checks = !always_fits();
  return with_type(type, [&]<class To>(To) {
    for (size_t start = 0; start < count; start += kTileRows) {
      To* const to = static_cast<To*>(matrix) + start * columns.size();
      const size_t size = std::min(kTileRows, count - start) * columns.size();
      if (!stack_tile(*this, start, to, to + size)) return false;
      if constexpr (std::is_same_v<To, float>)
        if (checks && !tile_fits(*this, start, {to, size})) return false;
    }
    return true;
  });
}

void Unstacked::scatter(const uint32_t* places, uint8_t* matrix) const {
  with_type(type, [&]<class To>(To) {
    Buffer<To> tile;
    tile.extend(kTileRows * columns.size());
    for (size_t start = 0; start < count; start += kTileRows) {
      stack_tile<To>(*this, start, tile.data(), nullptr);
      const size_t left = count - start;
      scatter_rows(tile.data(), std::min(kTileRows, left), row_size(), places + start, left,
                   matrix);
    }
    return true;
  });
}

void scatter_rows(const void* rows, size_t count, size_t row_size, const uint32_t* places,
                  size_t known, uint8_t* matrix) {
  constexpr size_t kAhead = 16;
  for (size_t i = 0; i < count; ++i) {
    if (i + kAhead < known && places[i + kAhead] != kNowhere) {
      const uint8_t* const later = matrix + places[i + kAhead] * row_size;
      prefetch(later, std::min<size_t>(row_size, 1024));
      PREFETCH(later + row_size - 1);
    }
    if (places[i] != kNowhere)
      copy_bytes(matrix + places[i] * row_size, static_cast<const char*>(rows) + i * row_size,
                 row_size);
  }
}

}  // namespace feedline
