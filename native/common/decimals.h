// Text to correctly rounded floats. Each function gives up where it is not sure, and the caller
// then tries a slower one: `short_decimal`, `long_decimal`, `any_float`, and last Arrow's cast.
#pragma once

#include <charconv>
#include <cmath>
#include <optional>

#include "simd.h"

namespace feedline {

constexpr uint64_t kExactInDouble = uint64_t{1} << 53;
// The bits of a double that a float lacks, and their value halfway between two floats.
constexpr int64_t kBelowFloat = 0x1fffffff, kHalfway = 0x10000000;
constexpr int kLargestPower = 22;  // of ten that a double holds exactly
inline constexpr double kPowers[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                     1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                     1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};

inline bool is_digit(char c) { return static_cast<uint8_t>(c - '0') < 10; }

// Takes a correctly rounded double. Rounding that again to a float can only go wrong from halfway
// between two floats.
template <class Float>
bool with_sign(double magnitude, bool negative, Float& value) {
  const auto bits = std::bit_cast<uint64_t>(magnitude);
  value = static_cast<Float>(std::bit_cast<double>(bits | uint64_t{negative} << 63));
  return sizeof(Float) == 8 || (bits & kBelowFloat) != kHalfway;
}

// Numbers like -12.5 that fit one vector. `size` leaves out the sign, and 0 bytes give 0.
template <class Simd, class Float>
bool short_decimal(const char* end, size_t size, bool negative, char point, Float& value) {
  const Digits read = Simd::digits(end, size, point);
  const unsigned pointed = read.tail != 0;
  // Both numbers are exact, so the quotient is correctly rounded (Clinger, 1990).
  const double quotient = static_cast<int64_t>(read.value) / kPowers[read.tail - pointed];
  const bool has_digits = (size > pointed) | (size + negative == 0);
  return with_sign(quotient, negative, value) & read.ok & has_digits &
         (read.value < kExactInDouble);
}

// Removes an exponent of one or two digits from the end of `text`, and returns it.
inline int take_exponent(Bytes& text) {
  if (text.size() < 5 || !is_digit(text.back())) return 0;
  const char* at = &text.back();
  int exponent = *at-- - '0';
  if (is_digit(*at)) exponent += 10 * (*at-- - '0');
  const bool negative = *at == '-';
  at -= negative | (*at == '+');
  if ((*at | 0x20) != 'e') return 0;
  text = {text.data(), at};
  return negative ? -exponent : exponent;
}

// Numbers of up to 19 digits with a small exponent, as programs print doubles. `text` has no sign.
template <class Simd, class Float>
bool long_decimal(Bytes text, bool negative, char point, Float& value) {
  int exponent = take_exponent(text);
  if (text.size() > 2 * kDigits) return false;
  const char* const end = text.data() + text.size();
  const size_t low_size = std::min(text.size(), kDigits);
  const Digits low = Simd::digits(end, low_size, point);
  const Digits high = Simd::digits(end - low_size, text.size() - low_size, point);
  const size_t points = (low.tail != 0) + (high.tail != 0);
  if (!low.ok || !high.ok || points > 1 || text.size() == points || high.value >= 1000)
    return false;
  exponent -= static_cast<int>((high.tail ? high.tail + kDigits : low.tail) - points);
  if (std::abs(exponent) > kLargestPower) return false;

  const uint64_t digits = high.value * uint64_t(low.tail ? 1e15 : 1e16) + low.value;
  const double power = kPowers[std::abs(exponent)];
  if (exponent >= 0)
    return digits < kExactInDouble && with_sign(int64_t(digits) * power, negative, value);
  // `digits` is exactly top + rest. A rough quotient and a correction from its remainder add up to
  // within 2^-100 of the true one, so the sum counts if an error that small could not change it.
  const double upper = int64_t(digits >> 32) * 0x1p32, lower = int64_t(digits & 0xffffffff);
  const double top = upper + lower, rest = lower - (top - upper), inverse = 1 / power;
  const double rough = top * inverse, margin = rough * 0x1p-96;
  const double correction = (std::fma(-rough, power, top) + rest) * inverse;
  const double sum = rough + (correction + margin);
  return (sum == rough + (correction - margin)) & with_sign(sum, negative, value);
}

// Any form that Python's float() takes, without blanks, underscores or a plus sign in front.
// It reads no byte outside `text`.
template <class Float>
bool any_float(Bytes text, char point, Float& value) {
  const bool negative = text.starts_with('-');
  if (long_decimal<Portable>(text.substr(negative), negative, point, value)) return true;
#ifdef __cpp_lib_to_chars  // Apple's library lacks from_chars for floats.
  if (point != '.' || text.ends_with(')')) return false;  // It would take nan(123).
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc{} && end == text.data() + text.size();
#else
  return false;
#endif
}

// The values, if just the `nulls` cells are empty (giving 0) and all others are floats.
template <class Float>
std::optional<Buffer<Float>> parse_decimals(const Spans& cells, size_t nulls) {
  Buffer<Float> values;
  Float* const out = values.extend(cells.size());
  for (size_t i = 0; i < cells.size(); ++i) {
    out[i] = 0;
    nulls -= cells[i].empty();
    if (!cells[i].empty() && !any_float(cells[i], '.', out[i])) return {};
  }
  if (nulls) return {};
  return values;
}

}  // namespace feedline
