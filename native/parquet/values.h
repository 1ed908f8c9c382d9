// The encodings of levels and numbers inside a Parquet page.
#pragma once

#include <array>
#include <exception>

#include "../common/reader.h"

namespace feedline::parquet {

// The pages are damaged or unusual. PyArrow reads them instead, and says what is wrong.
struct Declined : std::exception {};

inline void require(bool sound) {
  if (!sound) [[unlikely]]
    throw Declined();
}

constexpr size_t kPadding = 8;  // the bytes after encoded values that must be readable
constexpr size_t kMostBits = 24;

// Looks up `count` indices of `Bits` bits each in a table of T. False if one lies outside it.
template <class T, size_t Bits>
FLATTEN bool unpack(const char* from, size_t count, Bytes table, T* to) {
  const size_t size = table.size() / sizeof(T);
  const auto some = [&](size_t few) {
    for (size_t i = 0; i < few; ++i) {
      const size_t index = load<uint32_t>(from + i * Bits / 8) >> i * Bits % 8 & ((1u << Bits) - 1);
      if (index >= size) [[unlikely]]
        return false;
      to[i] = load<T>(table.data() + index * sizeof(T));
    }
    return true;
  };
  for (; count >= 8; count -= 8, from += Bits, to += 8)
    if (!some(8)) return false;
  return some(count);
}

// Looks up `count` indices in Parquet's hybrid of repeated and bit-packed runs.
template <class T>
void look_up(Bytes runs, size_t bits, Bytes table, size_t count, T* to) {
  static constexpr auto kUnpack = []<size_t... Bits>(std::index_sequence<Bits...>) {
    return std::array{&unpack<T, Bits>...};
  }(std::make_index_sequence<kMostBits + 1>{});
  require(bits <= kMostBits);
  for (Reader in(runs); count;) {
    const uint64_t header = in.varint(4), length = header >> 1;
    const bool packed = header & 1;
    const Bytes run = in.take(packed ? length * bits : (bits + 7) / 8);
    require(in.ok() && length && (packed || length <= count));
    const size_t taken = std::min<uint64_t>(packed ? 8 * length : length, count);
    if (packed) {
      require(kUnpack[bits](run.data(), taken, table, to));
    } else {
      const size_t index = load<uint32_t>(run.data()) & ((1u << 8 * run.size()) - 1);
      require(index < table.size() / sizeof(T));
      std::fill_n(to, taken, load<T>(&table[index * sizeof(T)]));
    }
    to += taken, count -= taken;
  }
}

// Whether definition levels are one run of `count` ones.
inline bool all_present(Bytes levels, size_t count) {
  Reader in(levels);
  return in.varint(4) == 2 * count && in.fixed<uint8_t>() == 1;
}

// Moves the first `present` values to the rows that are valid, and zeroes the rest.
template <class T>
void spread(T* values, size_t present, const uint8_t* valid, size_t rows) {
  while (rows > present) {
    present -= valid[--rows];
    values[rows] = valid[rows] ? values[present] : 0;
  }
}

}  // namespace feedline::parquet
