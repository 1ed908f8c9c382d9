// Copying runs of token ids out of a mapped file.
#pragma once

#include "../common/buffer.h"

namespace feedline {

// Copies the lengths[i] ids from starts[i] on to out[places[i]] on, as int32, in one pass. `ids`
// holds integers of `width` bytes. Returns the first run that has an id outside [0, 2^31), or -1.
int64_t copy_ids(Bytes ids, size_t width, bool is_signed, Offsets starts, Offsets lengths,
                 Offsets places, std::span<int32_t> out);

}  // namespace feedline
