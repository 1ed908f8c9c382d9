#include "text.h"

#include <array>
#include <bit>
#include <functional>
#include <stdexcept>

namespace feedline {
namespace {

constexpr Bytes kWhitespace = " \t\n\v\f\r";

constexpr auto kInWord = [] {
  std::array<uint8_t, 256> table{};
  table.fill(1);
  for (const char space : kWhitespace) table[static_cast<uint8_t>(space)] = 0;
  return table;
}();

// Word lengths cannot be predicted, so this loop does not branch on them: it always writes a byte
// and a word's end, and moves on only from those that count.
void append_words(Bytes text, Packed& words) {
  const size_t count = words.offsets.size();
  size_t size = words.data.size(), found = 0, before = 0;
  uint8_t* const data = words.data.extend(text.size()) - size;
  int64_t* const ends = words.offsets.extend(text.size() / 2 + 1);
  for (const uint8_t byte : text) {
    const size_t now = kInWord[byte];
    data[size] = byte;
    ends[found] = size;
    found += before > now;
    size += now;
    before = now;
  }
  ends[found] = size;
  words.truncate(count - 1 + found + before);
}

bool ends_sentence(Bytes line) {
  line.remove_prefix(std::min(line.find_first_not_of(kWhitespace), line.size()));
  return line.empty() || line.substr(0, line.find_first_of(kWhitespace)) == "-DOCSTART-";
}

bool is_comment(Bytes line) { return line.starts_with("# ") && line.find('\t') == Bytes::npos; }

constexpr size_t kKeyBytes = 15;

// kMasks[n] keeps the first n bytes of two little-endian words.
constexpr auto kMasks = [] {
  std::array<std::array<uint64_t, 2>, kKeyBytes + 2> masks{};
  for (size_t n = 0; n < masks.size(); ++n)
    for (size_t i = 0; i < std::min(n, kKeyBytes); ++i)
      masks[n][i / 8] |= uint64_t{0xff} << (i % 8 * 8);
  return masks;
}();

}  // namespace

Tokens split_words(const Spans& strings) {
  Tokens tokens;
  size_t total = 0;
  for (size_t i = 0; i < strings.size(); ++i) total += strings[i].size();
  tokens.words.data.reserve(total + 1);
  tokens.words.offsets.reserve(total / 4 + 1);
  tokens.offsets.push(0);
  for (size_t i = 0; i < strings.size(); ++i) {
    append_words(strings[i], tokens.words);
    tokens.offsets.push(tokens.words.size());
  }
  return tokens;
}

Frames scan_sentences(Bytes data, const Scan& scan, char newline, bool comments) {
  Frames frames;
  size_t& start = frames.consumed;  // A sentence is open while this lies before `at`.
  size_t at = 0, last_end = 0, lines = 0;
  while (at < data.size() && frames.size() < scan.max_rows) {
    const size_t end = std::min(data.find(newline, at), data.size());
    const Bytes line = data.substr(at, end - at);
    const bool complete = end < data.size() || scan.final, open = start < at;
    const bool token = complete && !ends_sentence(line) && (open || !comments || !is_comment(line));
    if ((token ? end - start : line.size()) > scan.max_bytes) {
      frames.add(start, start, Damage::TooLong);
      return frames;
    }
    if (!complete) return frames;
    at = std::min(end + 1, data.size());
    ++lines;
    if (token) last_end = end;
    if (token && !(at == data.size() && scan.final)) continue;
    if (open || token) frames.add(start, last_end);
    start = at;
    frames.lines = lines;
  }
  return frames;
}

inline WordTable::Key WordTable::key_of(Bytes word, size_t readable) {
  uint64_t head[2] = {};
  if (readable >= sizeof(head)) [[likely]]
    std::memcpy(head, word.data(), sizeof(head));
  else
    std::ranges::copy(word, reinterpret_cast<char*>(head));
  const uint64_t size = std::min(word.size(), kKeyBytes + 1);
  return {head[0] & kMasks[size][0], (head[1] & kMasks[size][1]) | size << 56};
}

Bytes WordTable::word_at(size_t position) const {
  const auto* data = reinterpret_cast<const char*>(words_.data.view().data());
  return {data + words_.offsets[position], data + words_.offsets[position + 1]};
}

inline size_t WordTable::slot_of(Bytes word, Key key) const {
  const bool is_long = word.size() > kKeyBytes;
  uint64_t hash = is_long ? std::hash<Bytes>{}(word) : key.low * 0x9e3779b97f4a7c15 + key.high;
  hash = (hash ^ hash >> 32) * 0xd6e8feb86659fd93;
  for (size_t slot = hash >> shift_;; slot = (slot + 1) & (slots_.size() - 1)) {
    const int32_t position = slots_[slot];
    if (position == kAbsent) return slot;
    if (keys_[position] == key && (!is_long || word_at(position) == word)) return slot;
  }
}

WordTable::WordTable(const Spans& words) : words_(pack(words)) {
  if (words.size() > INT32_MAX) throw std::length_error("a vocabulary holds under 2**31 words");
  slots_.assign(std::bit_ceil(4 * words.size() + 2), kAbsent);
  shift_ = 64 - std::countr_zero(slots_.size());
  keys_.reserve(words.size());
  for (size_t i = 0; i < words.size(); ++i) {
    keys_.push_back(key_of(words[i], words[i].size()));
    int32_t& position = slots_[slot_of(words[i], keys_[i])];
    if (position == kAbsent) position = static_cast<int32_t>(i);
  }
}

int64_t WordTable::find(Bytes word) const {
  return slots_[slot_of(word, key_of(word, word.size()))];
}

Buffer<int64_t> WordTable::find_all(const Spans& words) const {
  Buffer<int64_t> positions;
  int64_t* const out = positions.extend(words.size());
  for (size_t i = 0; i < words.size(); ++i) {
    const Bytes word = words[i];
    out[i] = slots_[slot_of(word, key_of(word, words.data.size() - words.starts[i]))];
  }
  return positions;
}

}  // namespace feedline
