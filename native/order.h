// The randomness behind every order. Saved states and golden tests depend on these exact values.
#pragma once

#include "buffer.h"

namespace feedline {

// Outputs [first, first + count) of SplitMix64 from `seed`. No two outputs are equal.
Buffer<uint64_t> random_keys(uint64_t seed, uint64_t first, size_t count);

// argsort, in linear time for keys that are spread evenly between their extremes.
Buffer<int64_t> sort_order(std::span<const uint64_t> keys);

}  // namespace feedline
