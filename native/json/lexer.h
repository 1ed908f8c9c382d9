// JSON's grammar, as Python's `json` reads it: RFC 8259, and also NaN, Infinity and -Infinity.
#pragma once

#include <bit>
#include <string>

#if defined(__SSE2__) || defined(_M_X64)
#include <emmintrin.h>
#define FEEDLINE_SSE2
#endif

#include "../common/decimals.h"
#include "json.h"

namespace feedline::json {

// The first quote, backslash, control character or, unless `kAnyByte`, byte beyond ASCII. With
// `kCopy` the bytes before it are copied to `to`, which must have room for all up to `end`.
template <bool kAnyByte, bool kCopy = false>
const char* find_special(const char* at, const char* end, char* to = nullptr) {
  const auto copy = [&](size_t size) {
    if constexpr (kCopy) std::memcpy(std::exchange(to, to + size), at, size);
  };
#ifdef FEEDLINE_SSE2
  const auto specials = [](const char* from) -> uint32_t {
    const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
    // Flipping bit 1 turns the quote into 32 and keeps control characters below it. Bytes beyond
    // ASCII are negative, so a signed comparison finds them too.
    const __m128i flipped = _mm_xor_si128(bytes, _mm_set1_epi8(2));
    const __m128i low = kAnyByte ? _mm_cmpeq_epi8(_mm_min_epu8(flipped, _mm_set1_epi8(32)), flipped)
                                 : _mm_cmpgt_epi8(_mm_set1_epi8(33), flipped);
    return _mm_movemask_epi8(_mm_or_si128(low, _mm_cmpeq_epi8(bytes, _mm_set1_epi8('\\'))));
  };
  for (; end - at >= 32; at += 32) {
    const uint32_t found = specials(at) | specials(at + 16) << 16;
    copy(32);
    if (found) return at + std::countr_zero(found);
  }
#endif
  constexpr uint64_t kOnes = 0x0101010101010101, kTops = 0x80 * kOnes;
  for (; end - at >= 8; at += 8) {
    // A subtraction borrows only from bytes after the first match, so that match is exact.
    const auto word = load<uint64_t>(at);
    const uint64_t ascii = ((word ^ 2 * kOnes) - 33 * kOnes) | ((word ^ '\\' * kOnes) - kOnes);
    copy(8);
    if (const uint64_t found = (kAnyByte ? ascii & ~word : ascii | word) & kTops)
      return at + std::countr_zero(found) / 8;
  }
  for (; at != end; ++at) {
    const auto byte = static_cast<uint8_t>(*at);
    if (byte < 32 || byte == '"' || byte == '\\' || (!kAnyByte && byte >= 128)) break;
    copy(1);
  }
  return at;
}

inline bool is_space(char c) { return c == ' ' || c == '\n' || c == '\r' || c == '\t'; }

// The characters that a backslash and one letter stand for, and those letters.
constexpr Bytes kEscapable = "\"\\/\n\r\t\b\f", kEscapeLetters = "\"\\/nrtbf";
constexpr auto kEscaped = [] {  // by letter
  std::array<char, 256> table{};
  for (size_t i = 0; i < kEscapable.size(); ++i) table[kEscapeLetters[i]] = kEscapable[i];
  return table;
}();

// The value is digits * 10^exponent, if `exact`.
struct Number {
  Bytes text;
  uint64_t digits = 0;
  int64_t exponent = 0;
  bool negative = false;
  bool integer = true;  // written without a point or an exponent
  bool exact = true;    // it is finite, and has at most 19 digits
};

// Thrown at the first thing wrong with a record.
struct Stop {
  Problem problem;
  const char* at;
  size_t field = 0;
};

// Reads one record, a token at a time. It never looks outside the record.
class Lexer {
 public:
  // Each level of nesting is a call, so the stack sets a limit of its own.
  explicit Lexer(size_t max_depth) : max_depth_(std::min<size_t>(max_depth, 500)) {}

  void start(Bytes record) {
    at_ = record.data();
    end_ = at_ + record.size();
    depth_ = 0;
  }
  const char* position() const { return at_; }
  bool at_end() const { return at_ == end_; }

  // The first character of the next token, or 0 at the end.
  char peek() {
    while (at_ != end_ && is_space(*at_)) ++at_;
    return at_ == end_ ? 0 : *at_;
  }

  Token next() {
    switch (peek()) {
      case '"': return Token::String;
      case '{': return Token::Object;
      case '[': return Token::List;
      case 't':
      case 'f': return Token::Bool;
      case 'n': return Token::Null;
      default: return Token::Number;
    }
  }

  void finish() {
    peek();
    if (!at_end()) stop(Problem::ExtraText);
  }

  // Takes `word` if it comes next.
  bool take(Bytes word) {
    if (!Bytes(at_, end_ - at_).starts_with(word)) return false;
    at_ += word.size();
    return true;
  }

  void null() {
    if (!take("null")) stop(Problem::NoValue);
  }

  bool boolean() {
    if (take("true")) return true;
    if (!take("false")) stop(Problem::NoValue);
    return false;
  }

  Number number() {
    const char* const first = at_;
    Number number;
    number.negative = take("-");
    size_t count = take("0") ? 1 : digits(number.digits);
    if (!count) [[unlikely]] {
      if (!take("Infinity") && (number.negative || !take("NaN"))) stop(Problem::NoValue, first);
      number.integer = number.exact = false;
    } else {
      if (take(".")) {
        const size_t decimals = digits(number.digits);
        if (!decimals) stop(Problem::NoValue, first);
        number.integer = false;
        number.exponent = -static_cast<int64_t>(decimals);
        count += decimals;
      }
      if (take("e") || take("E")) {
        const bool down = !take("+") && take("-");
        if (at_end() || !is_digit(*at_)) stop(Problem::NoValue, first);
        int64_t power = 0;
        for (; !at_end() && is_digit(*at_); ++at_)
          power = std::min<int64_t>(power * 10 + (*at_ - '0'), int64_t{1} << 40);
        number.integer = false;
        number.exponent += down ? -power : power;
      }
      number.exact = count <= 19;
    }
    number.text = {first, at_};
    return number;
  }

  // A string's value, which lasts until the next call.
  FLATTEN Bytes string() {
    const char* const first = ++at_;
    if (text_until_escape<true>()) return {first, at_++};
    unescaped_.reserve(end_ - first);  // No character is longer than its escape.
    char* to = std::copy(first, at_, unescaped_.data());
    while (*at_ != '"') {
      const char* run = at_;
      if (*at_ == '\\') {
        to = unescape(to);
      } else {
        multibyte();
        while (run != at_) *to++ = *run++;
      }
      run = at_;
      at_ = find_special<false, true>(run, end_, to);
      to += at_ - run;
      if (at_end()) stop(Problem::OpenString);
    }
    ++at_;
    return {unescaped_.data(), to};
  }

  // Calls `member` at each key. It must take the key, the `colon` and the value.
  template <class Member>
  void object(Member member) {
    sequence('}', [&] {
      if (peek() != '"') stop(Problem::NoKey);
      member();
    });
  }

  void colon() {
    if (peek() != ':') stop(Problem::NoColon);
    ++at_;
  }

  // Calls `item` at each value, which it must take.
  template <class Item>
  void list(Item item) {
    sequence(']', item);
  }

  // Checks a value and passes over it.
  template <bool kCheckUtf8>
  void skip() {
    switch (next()) {
      case Token::Null: return null();
      case Token::Bool: boolean(); return;
      case Token::Number: number(); return;
      case Token::String: return skip_string<kCheckUtf8>();
      case Token::List: return list([&] { skip<kCheckUtf8>(); });
      case Token::Object:
        return object([&] {
          skip_string<kCheckUtf8>();
          colon();
          skip<kCheckUtf8>();
        });
    }
  }

 private:
  [[noreturn]] NOINLINE void stop(Problem problem, const char* at = nullptr) const {
    throw Stop{problem, at ? at : at_};
  }

  template <class Item>
  void sequence(char closer, Item item) {
    if (++depth_ > max_depth_) stop(Problem::TooDeep);
    ++at_;
    if (peek() != closer) {
      for (item(); peek() == ','; item()) ++at_;
      if (peek() != closer) stop(Problem::NoComma);
    }
    ++at_;
    --depth_;
  }

  size_t digits(uint64_t& value) {
    const char *const first = at_, *at = at_;
    uint64_t sum = value;
    for (; at != end_ && is_digit(*at); ++at) sum = sum * 10 + (*at - '0');
    value = sum;
    at_ = at;
    return at - first;
  }

  // Goes to the closing quote, giving true, or to a backslash.
  template <bool kCheckUtf8>
  bool text_until_escape() {
    while (true) {
      at_ = find_special<!kCheckUtf8>(at_, end_);
      if (at_end()) stop(Problem::OpenString);
      if (*at_ == '"' || *at_ == '\\') return *at_ == '"';
      multibyte();
    }
  }

  // Takes a run of characters beyond ASCII, checked by table 3-7 of the Unicode standard.
  void multibyte() {
    const char* at = at_;
    if (!(*at & 0x80)) stop(Problem::Control);
    const auto in = [&](ptrdiff_t i, int low, int high) {
      return i < end_ - at && static_cast<uint8_t>(at[i]) >= low &&
             static_cast<uint8_t>(at[i]) <= high;
    };
    while (in(0, 0x80, 0xff)) {
      const auto lead = static_cast<uint8_t>(*at);
      const int low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
      const int high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
      const int size = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
      if (lead < 0xc2 || lead > 0xf4 || !in(1, low, high) || (size > 2 && !in(2, 0x80, 0xbf)) ||
          (size > 3 && !in(3, 0x80, 0xbf)))
        stop(Problem::NotUtf8, at);
      at += size;
    }
    at_ = at;
  }

  template <bool kCheckUtf8>
  void skip_string() {
    for (++at_; !text_until_escape<kCheckUtf8>();) escape();
    ++at_;
  }

  // Takes one escape, and gives its UTF-16 code unit.
  uint32_t escape() {
    const char* const first = at_++;
    const uint8_t letter = at_end() ? 0 : *at_++;
    if (const char simple = kEscaped[letter]) return simple;
    if (letter != 'u' || end_ - at_ < 4) stop(Problem::BadEscape, first);
    uint32_t unit = 0;
    bool sound = true;
    for (const char c : Bytes(at_, 4)) {
      sound &= is_digit(c) | (static_cast<uint8_t>((c | 32) - 'a') < 6);
      unit = unit << 4 | ((c & 15) + 9 * (c >> 6 & 1));
    }
    if (!sound) stop(Problem::BadEscape, first);
    at_ += 4;
    return unit;
  }

  // Takes one escape, or the two of a surrogate pair, and writes the character in UTF-8.
  char* unescape(char* out) {
    const char* const first = at_;
    uint32_t code = escape();
    if (code < 0x80) {
      *out = static_cast<char>(code);
      return out + 1;
    }
    if (code >> 11 == 0xd800 >> 11) {
      const uint32_t second = !at_end() && *at_ == '\\' ? escape() : 0;
      if (code >= 0xdc00 || second >> 10 != 0xdc00 >> 10) stop(Problem::LoneSurrogate, first);
      code = 0x10000 + ((code & 0x3ff) << 10 | (second & 0x3ff));
    }
    const int size = code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
    for (int i = size - 1; i > 0; --i, code >>= 6) out[i] = static_cast<char>(0x80 | (code & 63));
    out[0] = static_cast<char>(0xf00 >> size | code);
    return out + size;
  }

  const char *at_ = nullptr, *end_ = nullptr;
  size_t depth_ = 0, max_depth_;
  Buffer<char> unescaped_;
};

// What is wrong with a record's syntax, if anything.
inline std::optional<Stop> check_syntax(Lexer& lexer, Bytes record) {
  try {
    lexer.start(record);
    lexer.skip<true>();
    lexer.finish();
    return {};
  } catch (const Stop& stop) {
    return stop;
  }
}

}  // namespace feedline::json
