// Finding, counting and ranking the words of a vocabulary.
#pragma once

#include <vector>

#include "../common/buffer.h"
#include "../common/huge_pages.h"

namespace feedline {

// The words' indices from the highest count down, and in the order of their bytes where those tie.
Buffer<int64_t> rank_words(const Spans& words, Offsets counts);

// Every `step`th string from `first` on: one column of a matrix of strings.
struct Stride {
  size_t first = 0, step = 1;
};

// Finds a word's position in a list. Any number of threads may use it, unless one calls `count`.
class WordTable {
 public:
  static constexpr int64_t kAbsent = -1;

  // Of equal words, the first is found.
  explicit WordTable(const Spans& words);

  int64_t find(Bytes word) const;
  // Writes the position of words[i] to found[i].
  void find_all(const Spans& words, Stride stride, int64_t absent, int64_t* found) const;

  // Adds each word's weight, or 1 if there are none, to its count. New words join the list.
  void count(const Spans& words, Stride stride, Offsets weights);
  // The words that were counted at least so often, and their counts.
  std::pair<Packed, Buffer<int64_t>> counted(int64_t least) const;

 private:
  // A word's first 15 bytes and its length up to 16: all there is to compare for most words.
  struct Key {
    uint64_t low, high;
    bool operator==(const Key&) const = default;
    bool is_whole_word() const { return !(high >> 60); }
    uint64_t hash() const;
  };

  // A slot holds a word's position plus one in its low bits, and more of its hash in the others.
  // So the table is small, and the keys of frequent words lie together if they come first.
  using Slot = uint32_t;

  static Key key_of(Bytes word);
  static Key key_at(const char* head, size_t size);  // It reads 16 bytes, and `size` is no more.
  static uint64_t hash_of(Bytes word, Key key);
  // The slot that holds the word, or the free one where it belongs.
  size_t probe(Bytes word, Key key, uint64_t hash) const;
  // Calls visit(i, key, hash, position) for words [begin, end) of the stride; i is a word's index.
  template <class Visit>
  void find_each(const Spans& words, Stride stride, size_t begin, size_t end, Visit visit) const;
  void place(size_t position, uint64_t hash);
  void make_room(size_t words);

  Packed words_;
  std::vector<Key, HugePages<Key>> keys_;            // by position
  std::vector<int64_t, HugePages<int64_t>> counts_;  // by position
  std::vector<Slot, HugePages<Slot>> slots_;
  Slot low_bits_ = 0;  // the number of slots, less one
};

}  // namespace feedline
