// What the fuzz targets share.
#pragma once

#include <cstdlib>

#include "../common/frames.h"

namespace feedline {

inline void check(bool condition) {
  if (!condition) std::abort();
}

// The first bytes choose the settings; the rest is the input.
struct Input {
  uint8_t flags, cut;
  Bytes data;

  Input(const uint8_t* bytes, size_t size)
      : flags(size > 0 ? bytes[0] : 0),
        cut(size > 1 ? bytes[1] : 0),
        data(reinterpret_cast<const char*>(bytes) + std::min<size_t>(size, 2),
             size - std::min<size_t>(size, 2)) {}

  Scan scan(bool final) const {
    return {final, (flags & 1) != 0, SIZE_MAX, flags & 2 ? 24u : 1u << 20};
  }
};

// Scans the input, and checks that a prefix of it gives the same first records.
template <class Scanner>
Frames scan_both_ways(const Input& input, Scanner scanner) {
  Frames whole = scanner(input.data, input.scan(true));
  const Frames part = scanner(input.data.substr(0, input.cut), input.scan(false));
  check(whole.consumed <= input.data.size() && part.size() <= whole.size());
  for (size_t i = 0; i < part.size(); ++i)
    check(part.starts[i] == whole.starts[i] && part.ends[i] == whole.ends[i]);
  for (size_t i = 0; i < part.damaged.size(); ++i)
    check(i < whole.damaged.size() && part.damaged[i] == whole.damaged[i]);
  return whole;
}

}  // namespace feedline
