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

template <class From, class To>
bool copy_strided(const char* from, size_t count, To* to, size_t stride) {
  if constexpr (std::is_floating_point_v<From> && !std::is_floating_point_v<To>) {
    return false;
  } else {
    for (size_t i = 0; i < count; ++i) {
      const From value = load<From>(from + i * sizeof(From));
      if constexpr (std::is_floating_point_v<To>)
        if (!fits_float(value)) [[unlikely]]
          return false;
      to[i * stride] = static_cast<To>(value);
    }
    return true;
  }
}

// Stacks the tile of rows from `start` on. The processor cannot foresee the reads of the next tile,
// nor any writes to `next_to`, so it asks for those meanwhile.
template <class To>
bool stack_tile(const Unstacked& rows, size_t start, To* to, const To* next_to) {
  const size_t count = std::min(kTileRows, rows.count - start);
  const size_t next = std::min(kTileRows, rows.count - start - count);
  return std::ranges::all_of(rows.columns, [&](const NumberColumn& column) {
    if (next_to) prefetch(std::exchange(next_to, next_to + next), next * sizeof(To));
    return with_type(column.type, [&]<class From>(From) {
      const char* from = static_cast<const char*>(column.values);
      from += (column.offset + rows.first + start) * sizeof(From);
      prefetch(from + count * sizeof(From), next * sizeof(From));
      return copy_strided<From>(from, count, to++, rows.columns.size());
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
  return with_type(type, [&]<class To>(To) {
    for (size_t start = 0; start < count; start += kTileRows) {
      To* const to = static_cast<To*>(matrix) + start * columns.size();
      const size_t size = std::min(kTileRows, count - start) * columns.size();
      if (!stack_tile(*this, start, to, to + size)) return false;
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
