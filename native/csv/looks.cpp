// The counts from which most columns' types are inferred.
#include "cells.h"
#include "decode.h"

namespace feedline {
namespace {

Look look_of(Bytes text, char point) {
  const Bytes digits = text.substr(text.starts_with('-'));
  if (is_zero_led(digits) && std::ranges::all_of(digits, is_digit)) return kUnclear;
  if (!digits.empty() && std::ranges::all_of(digits, is_digit))
    return digits.size() < kDigits ? kInteger : kUnclear;
  const auto is_letter = [](char c) { return uint8_t((c | 0x20) - 'a') < 26 && (c | 0x20) != 'e'; };
  if (std::ranges::none_of(text, is_letter)) {
    double value;
    return !is_zero_led(digits) && any_float(text, point, value) ? kDecimal : kUnclear;
  }
  const Bytes word = text.substr(text[0] == '-' || text[0] == '+');
  for (const Bytes special : {"true", "false", "nan", "inf", "infinity"})
    if (equals_in_any_case(word, special)) return kUnclear;
  return text.find('$') == Bytes::npos && !equals_in_any_case(word.substr(0, 4), "nan(") ? kWord
                                                                                         : kUnclear;
}

}  // namespace

Buffer<int64_t> count_looks(const Spans& cells, size_t width, char point,
                            const std::vector<std::string>& markers) {
  const Markers missing(markers);
  Buffer<int64_t> counts;
  counts.fill(width * kLooks, 0);
  for (size_t first = 0; width && first + width <= cells.size(); first += width) {
    for (size_t column = 0; column < width; ++column) {
      const Bytes text = trimmed(cells[first + column]);
      ++counts[column * kLooks + (missing.contain(text) ? kMissing : look_of(text, point))];
    }
  }
  return counts;
}

}  // namespace feedline
