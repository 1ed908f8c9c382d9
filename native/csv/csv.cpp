#include "csv.h"

#include <stdexcept>

#include "fields.h"

namespace feedline {
namespace {

// Remembers where a byte next occurs, so that a rare one is searched for once.
class Finder {
 public:
  Finder(Bytes data, char byte) : data_(data), byte_(byte) {}
  size_t from(size_t at) {
    if (found_ == Bytes::npos || found_ < at)
      found_ = std::min(data_.find(byte_, at), data_.size());
    return found_;
  }

 private:
  Bytes data_;
  char byte_;
  size_t found_ = Bytes::npos;  // before the first search
};

Ending record_end(Bytes data, size_t at, const Dialect& dialect) {
  while (true) {
    const Ending end = field_end(data, at, dialect, true);
    if (end.damage || end.at == data.size() || is_line_end(data[end.at])) return end;
    at = end.at + dialect.delimiter.size();
  }
}

size_t count_line_ends(Bytes text) {
  size_t count = 0;
  for (size_t i = 0; i < text.size(); ++i)
    count += text[i] == '\r' || (text[i] == '\n' && (i == 0 || text[i - 1] != '\r'));
  return count;
}

NOINLINE bool is_blank(Bytes record, const Dialect& dialect) {
  for (size_t at = 0; at < record.size();) {
    if (is_delimiter(record, at, dialect)) {
      at += dialect.delimiter.size();
    } else if (record[at] == ' ' || record[at] == '\t') {
      ++at;
    } else {
      return false;
    }
  }
  return true;
}

// Adds records until one is irregular or too long, the scan is full, or the last block is reached.
template <class Simd>
void add_regular_records(Bytes data, const Scan scan, const Dialect& dialect, Frames& frames) {
  size_t at = frames.consumed, lines = frames.lines;
  size_t quoted_lines = 0;  // in the record so far
  Quotes<Simd> quotes(dialect);
  const char delimiter = dialect.delimiter[0];
  for (size_t first = at; first + kBlock < data.size(); first += kBlock) {
    const char* const block = data.data() + first;
    PREFETCH(data.data() + std::min(first + 1024, data.size()));
    uint64_t ends = Simd::find(block, '\n') | Simd::find(block, '\r');
    const auto [inside, irregular] = quotes.next(block, first == at, ends, ~uint64_t{0});
    for (ends &= ~irregular & (irregular - 1); ends; ends &= ends - 1) {
      const int bit = std::countr_zero(ends);
      const size_t end = first + bit;
      const bool crlf = data[end] == '\r' && data[end + 1] == '\n';
      if (inside >> bit & 1) {
        quoted_lines += !crlf;
      } else if (end >= at) {  // Otherwise it is the LF of a CRLF.
        if (end - at > scan.max_bytes || frames.size() == scan.max_rows) return;
        const bool starts_with_text = uint8_t(data[at]) > ' ' && data[at] != delimiter;
        if (starts_with_text || !is_blank(data.substr(at, end - at), dialect)) frames.add(at, end);
        frames.lines = lines += 1 + std::exchange(quoted_lines, 0);
        frames.consumed = at = end + 1 + crlf;
      }
    }
    if (irregular) return;
  }
}

void append_cell(Bytes cell, Style style, Buffer<uint8_t>& out) {
  if (style == Style::Text) {
    out.push('"');
    for (size_t quote; (quote = cell.find('"')) != Bytes::npos; cell.remove_prefix(quote + 1)) {
      out.append(cell.data(), quote + 1);
      out.push('"');
    }
  }
  out.append(cell.data(), cell.size());
  if (style == Style::Text) out.push('"');
  const auto of_integer = [](char c) { return c == '-' || (c >= '0' && c <= '9'); };
  if (style == Style::Float && std::ranges::all_of(cell, of_integer)) out.append(".0", 2);
}

}  // namespace

Frames scan_csv(Bytes data, const Scan& scan, const Dialect& dialect, bool portable) {
  Frames frames;
  Finder feed(data, '\n'), carriage(data, '\r');
  size_t& at = frames.consumed;
  while (true) {
    with_simd(portable,
              [&]<class Simd>(Simd) { add_regular_records<Simd>(data, scan, dialect, frames); });
    if (at == data.size() || frames.size() == scan.max_rows) break;
    const size_t line_end = std::min(feed.from(at), carriage.from(at));
    if (line_end - at > scan.max_bytes) {
      frames.add(at, at, Damage::TooLong);
      break;
    }
    const Bytes allowed = data.substr(0, at + std::min(scan.max_bytes + 1, data.size() - at));
    Ending end = record_end(allowed, at, dialect);
    if (end.at - at > scan.max_bytes) end.damage = Damage::UnclosedQuote;
    // The bytes after the end tell CR from CRLF, and a long delimiter from its start.
    if (std::max(end.at, line_end) + dialect.delimiter.size() >= data.size() && !scan.final) break;
    if (end.damage) {
      frames.add(at, end.at = line_end, *end.damage);
    } else if (!is_blank(data.substr(at, end.at - at), dialect)) {
      frames.add(at, end.at);
    }
    frames.lines += 1 + count_line_ends(data.substr(line_end, end.at - line_end));
    at = std::min(end.at + (data.substr(end.at, 2) == "\r\n" ? 2 : 1), data.size());
    if (end.damage && !scan.recover) break;
  }
  return frames;
}

int64_t count_fields(Bytes record, const Dialect& dialect) {
  return for_each_field(record, dialect, [](size_t, Bytes) {});
}

std::optional<std::vector<std::string>> split_record(Bytes record, const Dialect& dialect,
                                                     size_t most) {
  std::vector<std::string> fields;
  std::string scratch;
  const auto keep = [&](size_t number, Bytes field) {
    if (number < most) fields.emplace_back(unquoted(field, dialect, scratch));
  };
  if (for_each_field(record, dialect, keep) < 0) return {};
  return fields;
}

Packed join_csv(const Spans& cells, std::span<const bool> valid, size_t rows, Offsets firsts,
                Offsets strides, Offsets styles) {
  const size_t width = firsts.size();
  if (!width || strides.size() != width || styles.size() != width || valid.size() != cells.size())
    throw std::invalid_argument("the columns do not fit the cells");
  Packed lines;
  lines.data.reserve(cells.data.size() + 3 * cells.size());
  for (size_t row = 0; row < rows; ++row) {
    const size_t start = lines.data.size();
    for (size_t column = 0; column < width; ++column) {
      const size_t cell = firsts[column] + row * strides[column];
      if (cell >= cells.size()) throw std::out_of_range("the columns do not fit the cells");
      if (valid[cell]) append_cell(cells[cell], static_cast<Style>(styles[column]), lines.data);
      lines.data.push(',');
    }
    // Readers pass over a row of nothing but commas, so one with no values starts with "".
    if (lines.data.size() - start == width) {
      lines.data.fill(2, ',');
      lines.data[start] = lines.data[start + 1] = '"';
    }
    lines.data[lines.data.size() - 1] = '\n';
    lines.offsets.push(lines.data.size());
  }
  return lines;
}

}  // namespace feedline
