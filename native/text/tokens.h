// Numbering the tokens of packed sequences.
#pragma once

#include "../common/buffer.h"

namespace feedline {

// Sequence i holds the items from ends[i] to ends[i + 1], and pack j those from cuts[j] to
// cuts[j + 1]. Each pack gets `length` values in each output: its items' segments, counted from 1,
// their positions in those segments, and then zeros.
void number_segments(Offsets ends, Offsets cuts, size_t length, std::span<int64_t> segments,
                     std::span<int64_t> positions);

}  // namespace feedline
