// Two ways to find fields, which scanning and decoding share. `field_end` walks a field of any
// dialect and defines the syntax. `Quotes` handles 64 bytes at once, as long as they are regular.
#pragma once

#include "../common/simd.h"
#include "csv.h"

namespace feedline {

inline bool is_line_end(char c) { return c == '\n' || c == '\r'; }

inline size_t skip_padding(Bytes data, size_t at, const Dialect& dialect) {
  while (dialect.spaced && at < data.size() && data[at] == ' ') ++at;
  return at;
}

inline bool is_delimiter(Bytes data, size_t at, const Dialect& dialect) {
  return data[at] == dialect.delimiter[0] && data.substr(at).starts_with(dialect.delimiter);
}

inline bool is_escape(Bytes data, size_t at, const Dialect& dialect) {
  if (data[at] != dialect.escape || at + 1 == data.size()) return false;
  const char next = data[at + 1];
  return next == dialect.escape || next == dialect.quote || next == dialect.delimiter[0] ||
         is_line_end(next);
}

inline size_t closing_quote(Bytes data, size_t opening, const Dialect& dialect) {
  const char quote = data[opening];
  for (size_t at = opening + 1; at < data.size(); at += 2) {
    if (!dialect.escape) at = std::min(data.find(quote, at), data.size());
    while (at < data.size() && data[at] != quote) at += 1 + is_escape(data, at, dialect);
    if (at < data.size() && (at + 1 == data.size() || data[at + 1] != quote)) return at;
  }
  return Bytes::npos;
}

struct Ending {
  size_t at;  // the first byte after the field or record, or as far as the walk got
  std::optional<Damage> damage;
};

// Where the field that starts at `at` ends. In a record that is already cut out, line ends are
// plain, so `lines` is false.
inline Ending field_end(Bytes data, size_t at, const Dialect& dialect, bool lines) {
  const auto ends_field = [&](size_t i) {
    return i == data.size() || is_delimiter(data, i, dialect) || (lines && is_line_end(data[i]));
  };
  at = skip_padding(data, at, dialect);
  if (at < data.size() && data[at] == dialect.quote) {
    at = closing_quote(data, at, dialect);
    if (at == Bytes::npos) return {data.size(), Damage::UnclosedQuote};
    if (!ends_field(++at)) return {at, Damage::StrayQuote};
  }
  while (!ends_field(at)) at += 1 + is_escape(data, at, dialect);
  return {at, {}};
}

// Calls visit(number, field) for each field, as written. Returns their count, or -1 at a bad quote.
template <class Visit>
int64_t for_each_field(Bytes record, const Dialect& dialect, Visit visit) {
  for (size_t at = 0, count = 0;;) {
    const Ending end = field_end(record, at, dialect, false);
    if (end.damage) return -1;
    visit(count++, record.substr(at, end.at - at));
    if (end.at == record.size()) return count;
    at = end.at + dialect.delimiter.size();
  }
}

// A sound field without its padding, quotes and escapes. The result may lie in `scratch`.
inline Bytes unquoted(Bytes field, const Dialect& dialect, std::string& scratch) {
  field.remove_prefix(skip_padding(field, 0, dialect));
  const bool quoted = field.size() > 1 && field[0] == dialect.quote;
  if (quoted) field = field.substr(1, field.size() - 2);
  const auto holds = [&](char c) { return field.find(c) != Bytes::npos; };
  if (!(quoted && holds(*dialect.quote)) && !(dialect.escape && holds(*dialect.escape)))
    return field;
  scratch.resize(field.size());
  char* out = scratch.data();
  for (size_t at = 0; at < field.size(); ++at) {
    at += (quoted && field[at] == dialect.quote) || is_escape(field, at, dialect);
    *out++ = field[at];
  }
  return {scratch.data(), out};
}

// Follows the quotes through consecutive blocks, from the start of a record. Bit i of each mask is
// for byte i of the block.
template <class Simd>
class Quotes {
 public:
  struct Masks {
    uint64_t inside;     // between an opening quote and its closing one
    uint64_t irregular;  // From the first of these on, only `field_end` can tell what is inside.
  };

  explicit Quotes(const Dialect& dialect)
      : quote_(dialect.quote.value_or(0)),
        escape_(dialect.escape.value_or(0)),
        delimiter_(dialect.delimiter[0]),
        has_quote_(dialect.quote),
        has_escape_(dialect.escape),
        long_delimiter_(dialect.delimiter.size() > 1) {}

  bool seen() const { return seen_; }

  // `ends` marks the bytes at which a record can end, and `used` those that count at all.
  Masks next(const char* block, bool starts_record, uint64_t ends, uint64_t used) {
    const uint64_t quotes = has_quote_ ? Simd::find(block, quote_) & used : 0;
    const uint64_t escapes = has_escape_ ? Simd::find(block, escape_) & used : 0;
    if (!(quotes | inside_ | just_closed_)) [[likely]]
      return {0, escapes};
    if (long_delimiter_) return {0, quotes | escapes};

    uint64_t inside = quotes;  // Each quote flips all the bits from its own on.
    for (int shift = 1; shift < 64; shift *= 2) inside ^= inside << shift;
    inside ^= inside_;
    // A quote is regular if it opens after a separator, closes before one, or is one of a pair.
    const uint64_t opening = quotes & inside, closing = quotes & ~inside;
    const uint64_t separators = Simd::find(block, delimiter_) | ends;
    const bool at_field = starts_record || block[-1] == delimiter_;
    const uint64_t after_closing = closing << 1 | just_closed_;
    const uint64_t may_open = separators << 1 | at_field | after_closing;
    inside_ = 0 - (inside >> 63);
    just_closed_ = closing >> 63;
    seen_ = true;
    return {inside, (opening & ~may_open) | (after_closing & ~(separators | quotes)) | escapes};
  }

 private:
  char quote_, escape_, delimiter_;
  bool has_quote_, has_escape_, long_delimiter_, seen_ = false;
  uint64_t inside_ = 0, just_closed_ = 0;  // what the last block's final byte passes on
};

}  // namespace feedline
