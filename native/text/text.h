// Cutting text into words and sentences.
#pragma once

#include "../common/frames.h"

namespace feedline {

struct Tokens {
  Packed words;
  Buffer<int64_t> offsets;  // where each string's words begin, and where the last one's end
};

// The runs of bytes that are not ASCII whitespace.
Tokens split_words(const Spans& strings);

// CoNLL sentences: runs of lines between blank and -DOCSTART- lines. With `comments`, a line
// before a sentence that starts with "# " and has no tab is passed over.
Frames scan_sentences(Bytes data, const Scan& scan, char newline, bool comments);

}  // namespace feedline
