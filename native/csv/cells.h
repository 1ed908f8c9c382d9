// Small questions about the text of one cell.
#pragma once

#include <bitset>
#include <string>
#include <vector>

#include "../common/decimals.h"

namespace feedline {

inline Bytes trimmed(Bytes text) {
  const auto is_space = [](char c) { return c == ' ' || (c >= '\t' && c <= '\r'); };
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  return text;
}

inline bool equals_in_any_case(Bytes text, Bytes lower) {
  return std::ranges::equal(text, lower, [](char a, char b) { return (a | 0x20) == b; });
}

inline bool is_zero_led(Bytes text) {
  return text.size() > 1 && text[0] == '0' && is_digit(text[1]);
}

// The spellings of a missing cell, which must outlive this.
class Markers {
 public:
  explicit Markers(const std::vector<std::string>& markers) : markers_(markers) {
    for (const std::string& marker : markers) starts_.set(static_cast<uint8_t>(marker[0]));
  }
  bool contain(Bytes text) const {
    return (text.empty() || starts_[static_cast<uint8_t>(text[0])]) &&
           std::ranges::find(markers_, text) != markers_.end();
  }

 private:
  const std::vector<std::string>& markers_;
  std::bitset<256> starts_;
};

}  // namespace feedline
