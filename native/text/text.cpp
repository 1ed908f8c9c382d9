#include "text.h"

#include <bit>

namespace feedline {
namespace {

constexpr Bytes kWhitespace = " \t\n\v\f\r";

constexpr size_t kBlock = 64, kShortWord = 16;

// Bit i is set if byte i is in the text and is not whitespace. `readable` is how many bytes may be
// read from the text's start.
uint64_t word_bits(Bytes text, size_t readable) {
  char padded[kBlock];
  const char* from = text.data();
  if (readable < kBlock) [[unlikely]] {
    std::fill(std::ranges::copy(text, padded).out, std::end(padded), ' ');
    from = padded;
  }
  uint8_t bytes[kBlock];
  for (size_t i = 0; i < kBlock; ++i)
    bytes[i] = (from[i] != ' ') & (static_cast<uint8_t>(from[i] - '\t') > 4);
  uint64_t bits = 0;
  for (size_t i = 0; i < kBlock; i += 8) {
    uint64_t flags;
    std::memcpy(&flags, bytes + i, 8);
    bits |= (flags * 0x0102040810204080 >> 56) << i;  // The product's top byte gathers them.
  }
  return bits & ~uint64_t{0} >> (kBlock - std::min(text.size(), kBlock));
}

// Looks at a block at a time, and starts the next at any word that this one cuts. No branch depends
// on a short word's length, as none could be predicted.
void append_words(Bytes text, size_t readable, Packed& words) {
  size_t size = words.data.size();
  uint8_t* const data = words.data.extend(text.size() + kShortWord) - size;
  for (size_t at = 0; at < text.size();) {
    const char* const block = text.data() + at;
    const uint64_t bits = word_bits({block, text.size() - at}, readable - at);
    const size_t short_word = readable - at < kBlock + kShortWord ? 0 : kShortWord;
    uint64_t starts = bits & ~(bits << 1), stops = ~bits & bits << 1;
    int64_t* end = words.offsets.extend(kBlock / 2);
    for (; stops; starts &= starts - 1, stops &= stops - 1) {
      const size_t start = std::countr_zero(starts), length = std::countr_zero(stops) - start;
      if (length <= short_word) [[likely]]
        std::memcpy(data + size, block + start, kShortWord);  // A fixed size is one move.
      else
        std::memcpy(data + size, block + start, length);
      *end++ = size += length;
    }
    size_t step = std::countr_zero(starts);
    if (!step) [[unlikely]] {  // The word fills the block.
      step = std::min(text.find_first_of(kWhitespace, at), text.size()) - at;
      std::memcpy(data + size, block, step);
      *end++ = size += step;
    }
    words.offsets.truncate(end - words.offsets.data());
    at += step;
  }
  words.data.truncate(size);
}

bool ends_sentence(Bytes line) {
  line.remove_prefix(std::min(line.find_first_not_of(kWhitespace), line.size()));
  return line.empty() || line.substr(0, line.find_first_of(kWhitespace)) == "-DOCSTART-";
}

bool is_comment(Bytes line) { return line.starts_with("# ") && line.find('\t') == Bytes::npos; }

}  // namespace

Tokens split_words(const Spans& strings) {
  Tokens tokens;
  size_t total = 0;
  for (size_t i = 0; i < strings.size(); ++i) total += strings[i].size();
  tokens.words.data.reserve(total + kShortWord);
  tokens.words.offsets.reserve(total / 4 + 1);
  tokens.offsets.push(0);
  for (size_t i = 0; i < strings.size(); ++i) {
    append_words(strings[i], strings.data.size() - strings.starts[i], tokens.words);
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

}  // namespace feedline
