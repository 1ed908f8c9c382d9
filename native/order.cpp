#include "order.h"

#include <bit>
#include <numeric>
#include <stdexcept>
#include <vector>

namespace feedline {

Buffer<uint64_t> random_keys(uint64_t seed, uint64_t first, size_t count) {
  Buffer<uint64_t> keys;
  keys.extend(count);
  for (size_t i = 0; i < count; ++i) {
    uint64_t z = seed + (first + i + 1) * 0x9e3779b97f4a7c15u;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9u;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebu;
    keys[i] = z ^ (z >> 31);
  }
  return keys;
}

Buffer<int64_t> sort_order(std::span<const uint64_t> keys) {
  Buffer<int64_t> result;
  if (keys.empty()) return result;
  if (keys.size() > UINT32_MAX) throw std::length_error("too many rows to sort in memory");

  // Deal the keys into more buckets than there are keys, then sort out the few that share one.
  const auto [low, high] = std::ranges::minmax(keys);
  const int bits = static_cast<int>(std::bit_width(keys.size()));
  const int shift = std::max(0, static_cast<int>(std::bit_width(high - low)) - bits);
  std::vector<uint32_t> next(((high - low) >> shift) + 2);
  for (const uint64_t key : keys) ++next[((key - low) >> shift) + 1];
  std::partial_sum(next.begin(), next.end(), next.begin());

  int64_t* const order = result.extend(keys.size());
  for (size_t i = 0; i < keys.size(); ++i) order[next[(keys[i] - low) >> shift]++] = i;
  for (size_t i = 1; i < keys.size(); ++i) {
    const int64_t row = order[i];
    size_t at = i;
    for (; at > 0 && keys[order[at - 1]] > keys[row]; --at) order[at] = order[at - 1];
    order[at] = row;
  }
  return result;
}

}  // namespace feedline
