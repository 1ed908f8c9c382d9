// Cutting text into words and sentences, and finding words in a vocabulary.
#pragma once

#include <vector>

#include "frames.h"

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

// Finds a word's position in a fixed list. It never changes, so any number of threads may use it.
class WordTable {
 public:
  static constexpr int64_t kAbsent = -1;

  // Of equal words, the first is found.
  explicit WordTable(const Spans& words);

  int64_t find(Bytes word) const;
  Buffer<int64_t> find_all(const Spans& words, int64_t absent) const;

 private:
  // A word's first 15 bytes and its length up to 16: all there is to compare for most words.
  struct Key {
    uint64_t low, high;
    bool operator==(const Key&) const = default;
  };

  struct Slot {
    Key key{};
    int64_t position = kAbsent;
  };

  // `readable` is how many bytes may be read from the word's start.
  static Key key_of(Bytes word, size_t readable);
  size_t home_of(Bytes word, Key key) const;
  // From the word's home on, the slot that holds it, or the free one where it belongs.
  size_t probe(Bytes word, Key key, size_t slot) const;
  size_t slot_of(Bytes word) const;

  Packed words_;
  std::vector<Slot> slots_;
  int shift_;
};

}  // namespace feedline
