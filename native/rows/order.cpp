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

// Fills `items` with `first` plus the argsort of key(0), key(1), ..., which must be distinct.
template <int kPasses, int kBits, class Key>
void radix_order(size_t count, Key key, size_t first, uint64_t* items, uint64_t* spare) {
  constexpr int kLowest = 64 - kPasses * kBits;
  const auto digit = [](uint64_t item, int pass) {
    return item >> (kLowest + pass * kBits) & ((1 << kBits) - 1);
  };
  if (kPasses % 2) std::swap(items, spare);
  uint32_t next[kPasses][1 << kBits] = {};
  for (size_t i = 0; i < count; ++i) {
    const uint64_t item = items[i] = key(i) >> 32 << 32 | i;
    for (int pass = 0; pass < kPasses; ++pass) ++next[pass][digit(item, pass)];
  }
  for (int pass = 0; pass < kPasses; ++pass) {
    std::exclusive_scan(std::begin(next[pass]), std::end(next[pass]), next[pass], uint32_t{0});
    for (size_t i = 0; i < count; ++i) spare[next[pass][digit(items[i], pass)]++] = items[i];
    std::swap(items, spare);
  }
  // The few that tie in those digits are put in order by their whole keys.
  const auto tie = [&](size_t i) { return !((items[i] ^ items[i + 1]) >> kLowest); };
  for (size_t i = 0; i + 1 < count; ++i) {
    if (!tie(i)) [[likely]]
      continue;
    const size_t start = i;
    while (i + 1 < count && tie(i)) ++i;
    std::ranges::sort(items + start, items + i + 1, {}, [&](uint32_t row) { return key(row); });
  }
  for (size_t i = 0; i < count; ++i) items[i] = (items[i] & UINT32_MAX) + first;
}

// Sorts each of some stretches of `size` rows by key(stretch, row in it).
template <class Key>
Buffer<int64_t> order_by(size_t stretches, size_t size, Key key) {
  if (size > UINT32_MAX) throw std::length_error("too many rows to sort in memory");
  Buffer<int64_t> order;
  Buffer<uint64_t> scratch;
  uint64_t* const spare = scratch.extend(size);
  auto* items = reinterpret_cast<uint64_t*>(order.extend(stretches * size));
  for (size_t stretch = 0; stretch < stretches; ++stretch, items += size) {
    const auto own = [=](size_t row) { return key(stretch, row); };
    if (size < 1 << 10) {
      radix_order<2, 7>(size, own, stretch * size, items, spare);
    } else if (size < 1 << 19) {
      radix_order<2, 11>(size, own, stretch * size, items, spare);
    } else {
      radix_order<3, 10>(size, own, stretch * size, items, spare);
    }
  }
  return order;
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
  uint64_t differing = 1;
  for (const uint64_t key : keys) differing |= key ^ keys[0];
  const int shared = std::countl_zero(differing);
  return order_by(1, keys.size(), [=](size_t, size_t row) { return keys[row] << shared; });
}

Buffer<int64_t> fisher_yates(uint64_t seed, uint32_t rows) {
  Buffer<int64_t> order;
  int64_t* places = order.extend(rows);
  for (uint32_t row = 0; row < rows; ++row) {
    const size_t other = (splitmix(seed, row) >> 32) * (row + uint64_t{1}) >> 32;
    places[row] = row;
    std::swap(places[row], places[other]);
  }
  return order;
}

Buffer<int64_t> permutations(std::span<const uint64_t> seeds, size_t rows) {
  if (seeds.empty() || rows % seeds.size())
    throw std::invalid_argument("rows do not divide evenly");
  return order_by(seeds.size(), rows / seeds.size(),
                  [=](size_t stretch, size_t row) { return splitmix(seeds[stretch], row); });
}

}  // namespace feedline
