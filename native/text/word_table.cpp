#include "word_table.h"

#include <array>
#include <bit>
#include <functional>
#include <stdexcept>

#include "../common/frames.h"

namespace feedline {
namespace {

constexpr size_t kKeyBytes = 15, kGroup = 64;

// kMasks[n] keeps the first n bytes of two little-endian words.
constexpr auto kMasks = [] {
  std::array<std::array<uint64_t, 2>, kKeyBytes + 2> masks{};
  for (size_t n = 0; n < masks.size(); ++n)
    for (size_t i = 0; i < std::min(n, kKeyBytes); ++i)
      masks[n][i / 8] |= uint64_t{0xff} << (i % 8 * 8);
  return masks;
}();

size_t length_of(const Spans& words, Stride stride) {
  if (stride.first >= stride.step || words.size() % stride.step)
    throw std::invalid_argument("the words do not fill whole rows");
  return words.size() / stride.step;
}

}  // namespace

Buffer<int64_t> rank_words(const Spans& words, Offsets counts) {
  if (counts.size() != words.size()) throw std::invalid_argument("each word needs a count");
  struct Entry {
    int64_t count, index;
    uint64_t head;  // The first eight bytes decide most comparisons.
  };
  std::vector<Entry> entries;
  entries.reserve(words.size());
  for (size_t i = 0; i < words.size(); ++i) {
    const Bytes word = words[i];
    uint64_t head = 0;
    for (size_t at = 0; at < 8; ++at) head = head << 8 | uint8_t(at < word.size() ? word[at] : 0);
    entries.push_back({counts[i], int64_t(i), head});
  }
  std::ranges::sort(entries, [&](const Entry& a, const Entry& b) {
    if (a.count != b.count) return a.count > b.count;
    return a.head != b.head ? a.head < b.head : words[a.index] < words[b.index];
  });
  Buffer<int64_t> order;
  for (const Entry& entry : entries) order.push(entry.index);
  return order;
}

inline WordTable::Key WordTable::key_at(const char* head, size_t size) {
  return {load<uint64_t>(head) & kMasks[size][0],
          (load<uint64_t>(head + 8) & kMasks[size][1]) | uint64_t{size} << 56};
}

WordTable::Key WordTable::key_of(Bytes word) {
  char head[sizeof(Key)] = {};
  return key_at(head, word.copy(head, sizeof head));
}

inline uint64_t WordTable::Key::hash() const {
  const uint64_t sum = low * 0x9e3779b97f4a7c15 + high;
  const uint64_t mixed = (sum ^ sum >> 32) * 0xd6e8feb86659fd93;
  return mixed ^ mixed >> 32;
}

uint64_t WordTable::hash_of(Bytes word, Key key) {
  return (key.is_whole_word() ? key : Key{std::hash<Bytes>{}(word), 0}).hash();
}

size_t WordTable::probe(Bytes word, Key key, uint64_t hash) const {
  for (size_t at = hash & low_bits_;; at = (at + 1) & low_bits_) {
    const Slot slot = slots_[at];
    if (!slot) return at;
    if ((slot ^ hash) & Slot(~low_bits_)) continue;
    const size_t position = (slot & low_bits_) - 1;
    if (keys_[position] == key && (key.is_whole_word() || words_[position] == word)) return at;
  }
}

// Leaves out a word that is there already.
void WordTable::place(size_t position, uint64_t hash) {
  Slot& slot = slots_[probe(words_[position], keys_[position], hash)];
  if (!slot) slot = static_cast<Slot>((hash & ~low_bits_) | (position + 1));
}

void WordTable::make_room(size_t words) {
  if (2 * words + 2 <= slots_.size()) return;
  if (words >= INT32_MAX) throw std::length_error("a vocabulary holds at most 2 billion words");
  slots_.assign(std::bit_ceil(2 * words + 2), 0);
  low_bits_ = static_cast<Slot>(slots_.size() - 1);
  for (size_t first = 0; first < keys_.size(); first += kGroup) {
    const size_t count = std::min(kGroup, keys_.size() - first);
    uint64_t hashes[kGroup];
    for (size_t n = 0; n < count; ++n)
      PREFETCH(&slots_[(hashes[n] = hash_of(words_[first + n], keys_[first + n])) & low_bits_]);
    for (size_t n = 0; n < count; ++n) place(first + n, hashes[n]);
  }
}

WordTable::WordTable(const Spans& words) : words_(pack(words)) {
  keys_.reserve(words.size());
  for (size_t i = 0; i < words.size(); ++i) keys_.push_back(key_of(words[i]));
  make_room(words.size());
}

int64_t WordTable::find(Bytes word) const {
  const Key key = key_of(word);
  return int64_t{slots_[probe(word, key, hash_of(word, key))] & low_bits_} - 1;
}

// For a group of words, it fetches the slots from memory together, and then the keys that those
// point to. Most words are short and lie in their first slot, and only the others are probed for.
template <class Visit>
void WordTable::find_each(const Spans& given, Stride stride, size_t begin, size_t end,
                          Visit visit) const {
  const Spans words = given;
  const Slot *const slots = slots_.data(), low_bits = low_bits_;
  const Key* const known = keys_.data();
  const size_t limit = words.data.size() - std::min(words.data.size(), sizeof(Key));
  Key keys[kGroup];
  uint64_t hashes[kGroup];
  Slot guesses[kGroup];
  for (; begin < end; begin += kGroup) {
    const size_t count = std::min(kGroup, end - begin), first = stride.first + begin * stride.step;
    if (stride.step > 1) {  // A column's words are far apart too.
      for (size_t n = 0, i = first; n < count; ++n, i += stride.step) {
        PREFETCH(words.data.data() + words.starts[i]);
        PREFETCH(&words.starts[std::min(i + kGroup * stride.step, words.size() - 1)]);
      }
    }
    for (size_t n = 0, i = first; n < count; ++n, i += stride.step) {
      const size_t start = words.starts[i], size = words.ends[i] - start;
      if (size <= kKeyBytes && start < limit) [[likely]] {
        hashes[n] = (keys[n] = key_at(words.data.data() + start, size)).hash();
      } else {
        hashes[n] = hash_of(words[i], keys[n] = key_of(words[i]));
      }
      PREFETCH(slots + (hashes[n] & low_bits));
    }
    for (size_t n = 0; n < count; ++n) {
      guesses[n] = slots[hashes[n] & low_bits] & low_bits;
      PREFETCH(known + guesses[n] - (guesses[n] > 0));
    }
    for (size_t n = 0, i = first; n < count; ++n, i += stride.step) {
      Slot found = guesses[n];
      if (!found || known[found - 1] != keys[n] || !keys[n].is_whole_word()) [[unlikely]]
        found = slots[probe(words[i], keys[n], hashes[n])] & low_bits;
      visit(i, keys[n], hashes[n], int64_t{found} - 1);
    }
  }
}

void WordTable::find_all(const Spans& words, Stride stride, int64_t absent, int64_t* found) const {
  find_each(words, stride, 0, length_of(words, stride),
            [=](size_t i, Key, uint64_t, int64_t position) {
              found[i] = position == kAbsent ? absent : position;
            });
}

void WordTable::count(const Spans& words, Stride stride, Offsets weights) {
  if (!weights.empty() && weights.size() != words.size())
    throw std::invalid_argument("there must be a weight for each word");
  constexpr size_t kStep = 4096;  // The slots and keys must not move while some are being fetched.
  const size_t length = length_of(words, stride);
  std::vector<size_t> positions;
  for (size_t begin = 0; begin < length; begin += kStep) {
    const size_t end = std::min(begin + kStep, length), most = words_.size() + end - begin;
    make_room(most);
    keys_.reserve(std::bit_ceil(most));
    positions.clear();
    find_each(words, stride, begin, end, [&](size_t i, Key key, uint64_t hash, int64_t position) {
      positions.push_back(position == kAbsent ? keys_.size() : position);
      if (position != kAbsent) return;
      words_.push(words[i]);
      keys_.push_back(key);
      place(positions.back(), hash);
    });
    counts_.resize(keys_.size());
    for (size_t i = stride.first + begin * stride.step; const size_t position : positions)
      counts_[position] += weights.empty() ? 1 : weights[std::exchange(i, i + stride.step)];
  }
}

std::pair<Packed, Buffer<int64_t>> WordTable::counted(int64_t least) const {
  Packed kept;
  Buffer<int64_t> counts;
  for (size_t i = 0; i < counts_.size(); ++i) {
    if (counts_[i] < least) continue;
    counts.push(counts_[i]);
    kept.push(words_[i]);
  }
  return {std::move(kept), std::move(counts)};
}

}  // namespace feedline
