#include "order.h"

#include <bit>
#include <numeric>
#include <stdexcept>
#include <vector>

namespace feedline {
namespace {

uint64_t splitmix(uint64_t seed, uint64_t index) {
  uint64_t z = seed + (index + 1) * 0x9e3779b97f4a7c15u;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9u;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebu;
  return z ^ (z >> 31);
}

}  // namespace

Buffer<uint64_t> random_keys(uint64_t seed, uint64_t first, size_t count) {
  Buffer<uint64_t> keys;
  keys.extend(count);
  for (size_t i = 0; i < count; ++i) keys[i] = splitmix(seed, first + i);
  return keys;
}

Buffer<double> draw_lots(Offsets rows, std::span<const uint64_t> seeds) {
  constexpr int kLevels = 10;
  if (rows.size() != seeds.size()) throw std::invalid_argument("each row needs a seed");
  Buffer<double> lots;
  lots.extend(rows.size());
  std::vector<uint64_t> digits(rows.size());
  // Two rows that agree in the digits so far and in the bits above this level toss one coin for
  // who gets the next digit 0 and who gets 1.
  for (int level = 0; level < kLevels; ++level) {
    for (size_t i = 0; i < rows.size(); ++i) {
      const uint64_t row = rows[i], pair = (row >> (level + 1) << kLevels | digits[i]) << 4 | level;
      digits[i] = digits[i] << 1 | ((row >> level ^ splitmix(seeds[i], pair)) & 1);
    }
  }
  for (size_t i = 0; i < rows.size(); ++i) {
    const uint64_t rest = splitmix(seeds[i], uint64_t(rows[i]) << 4 | kLevels) >> (11 + kLevels);
    lots[i] = static_cast<double>(digits[i] << (53 - kLevels) | rest) * 0x1p-53;
  }
  return lots;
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
