// The short way from plain decimals to floats. Arrow's cast, which takes every other form, is
// several times slower on these and was most of the time spent on CSV.
#pragma once

#include <bit>
#include <optional>

#include "buffer.h"

namespace feedline {

// Correctly rounded values, if just the `nulls` cells are empty (giving 0) and all others are like
// -12.5, with at most 15 digits.
template <class Float>
std::optional<Buffer<Float>> parse_decimals(const Spans& cells, size_t nulls) {
  constexpr double kScales[] = {1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
  constexpr double kSigns[] = {1, -1};
  Buffer<Float> values;
  Float* const out = values.extend(cells.size());
  for (size_t i = 0; i < cells.size(); ++i) {
    const Bytes cell = cells[i];
    nulls -= cell.empty();
    const bool negative = !cell.empty() && cell[0] == '-';
    const char *at = cell.data() + negative, *const end = cell.data() + cell.size();
    uint64_t digits = 0;
    const auto read_digits = [&] {
      const char* const start = at;
      for (; at != end && static_cast<uint8_t>(*at - '0') < 10; ++at)
        digits = digits * 10 + (*at - '0');
      return at - start;
    };
    const auto whole = read_digits();
    at += at != end && *at == '.';
    const auto decimals = read_digits();
    if (at != end || whole + decimals > 15 || (!whole && !cell.empty())) return {};
    // Both numbers are exact, so the quotient is correctly rounded (Clinger, 1990).
    const double value = static_cast<double>(static_cast<int64_t>(digits)) / kScales[decimals];
    // Rounding it again to float32 can only go wrong from halfway between two floats.
    if (sizeof(Float) == 4 && (std::bit_cast<uint64_t>(value) & 0x1fffffff) == 0x10000000)
      return {};
    out[i] = static_cast<Float>(value * kSigns[negative]);
  }
  if (nulls) return {};
  return values;
}

}  // namespace feedline
