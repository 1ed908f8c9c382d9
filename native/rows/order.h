// The randomness behind every order. Saved states and golden tests depend on these exact values.
#pragma once

#include "../common/buffer.h"

namespace feedline {

// Outputs [first, first + count) of SplitMix64 from `seed`. No two outputs are equal.
Buffer<uint64_t> random_keys(uint64_t seed, uint64_t first, size_t count);

// For each row, a number in [0, 1) drawn from its seed. Lots are random, yet each aligned run of
// 2, 4, ... 1024 rows has exactly one in each half, quarter, ... of the interval.
Buffer<double> draw_lots(Offsets rows, std::span<const uint64_t> seeds);

// argsort of distinct keys, in linear time for those that are random after the bits that all share.
Buffer<int64_t> sort_order(std::span<const uint64_t> keys);

// An order that divides the rows evenly among the seeds, and sorts each stretch by the
// `random_keys` of its seed.
Buffer<int64_t> permutations(std::span<const uint64_t> seeds, size_t rows);

// A random order that is quicker to draw than by sorting keys, but needs all rows in memory.
Buffer<int64_t> fisher_yates(uint64_t seed, uint32_t rows);

}  // namespace feedline
