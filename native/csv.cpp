#include "csv.h"

#include <limits>
#include <stdexcept>

namespace feedline {
namespace {

constexpr size_t npos = Bytes::npos;

bool is_line_end(char c) { return c == '\n' || c == '\r'; }

size_t skip_padding(Bytes data, size_t at, const Dialect& dialect) {
  while (dialect.spaced && at < data.size() && data[at] == ' ') ++at;
  return at;
}

bool opens_quote(Bytes data, size_t at, const Dialect& dialect) {
  return at < data.size() && data[at] == '"' && dialect.quoted;
}

size_t closing_quote(Bytes data, size_t opening) {
  size_t at = data.find('"', opening + 1);
  while (at != npos && at + 1 < data.size() && data[at + 1] == '"') at = data.find('"', at + 2);
  return at;
}

// Remembers where a byte next occurs, so that a rare one is searched for once.
class Finder {
 public:
  Finder(Bytes data, char byte) : data_(data), byte_(byte), found_(search(0)) {}
  size_t from(size_t at) { return found_ >= at ? found_ : found_ = search(at); }

 private:
  size_t search(size_t at) const { return std::min(data_.find(byte_, at), data_.size()); }
  Bytes data_;
  char byte_;
  size_t found_;
};

struct Ending {
  size_t at;  // the record's line end, or as far as the walk got
  std::optional<Damage> damage;
};

Ending walk_quoted_record(Bytes data, size_t at, const Dialect& dialect) {
  const auto ends_field = [&](size_t i) {
    return i == data.size() || data[i] == dialect.delimiter || is_line_end(data[i]);
  };
  for (;; ++at) {
    at = skip_padding(data, at, dialect);
    if (opens_quote(data, at, dialect)) {
      at = closing_quote(data, at);
      if (at == npos) return {data.size(), Damage::UnclosedQuote};
      if (!ends_field(++at)) return {at, Damage::StrayQuote};
    }
    while (!ends_field(at)) ++at;
    if (at == data.size() || data[at] != dialect.delimiter) return {at, {}};
  }
}

size_t count_line_ends(Bytes text) {
  size_t count = 0;
  for (size_t i = 0; i < text.size(); ++i)
    count += text[i] == '\r' || (text[i] == '\n' && (i == 0 || text[i - 1] != '\r'));
  return count;
}

bool is_blank(Bytes record, char delimiter) {
  return std::ranges::all_of(record,
                             [=](char c) { return c == delimiter || c == ' ' || c == '\t'; });
}

// Calls visit(text, quoted) for each field. False if the quotes are wrong.
template <class Visit>
bool for_each_field(Bytes record, const Dialect& dialect, Visit visit) {
  for (size_t at = 0;; ++at) {
    at = skip_padding(record, at, dialect);
    if (opens_quote(record, at, dialect)) {
      const size_t close = closing_quote(record, at);
      if (close == npos) return false;
      visit(record.substr(at + 1, close - at - 1), true);
      at = close + 1;
      if (at < record.size() && record[at] != dialect.delimiter) return false;
    } else {
      const size_t end = std::min(record.find(dialect.delimiter, at), record.size());
      visit(record.substr(at, end - at), false);
      at = end;
    }
    if (at == record.size()) return true;
  }
}

// Copies the inside of a quoted field, where quotes come in pairs, and returns the end.
template <class Out>
Out unquote(Bytes text, Out out) {
  for (size_t i = 0; i < text.size(); i += text[i] == '"' ? 2 : 1) *out++ = text[i];
  return out;
}

}  // namespace

Frames scan_csv(Bytes data, const Scan& scan, const Dialect& dialect) {
  Frames frames;
  Finder feed(data, '\n'), carriage(data, '\r'), quote(data, '"');
  size_t& at = frames.consumed;
  while (at < data.size() && frames.size() < scan.max_rows) {
    const size_t line_end = std::min(feed.from(at), carriage.from(at));
    if (line_end - at > scan.max_bytes) {
      frames.add(at, at, Damage::TooLong);
      break;
    }
    Ending end{line_end, {}};
    if (dialect.quoted && quote.from(at) < line_end) {
      const Bytes allowed = data.substr(0, at + std::min(scan.max_bytes + 1, data.size() - at));
      end = walk_quoted_record(allowed, at, dialect);
      if (end.at - at > scan.max_bytes) end.damage = Damage::UnclosedQuote;
    }
    // The byte after the end tells CR from CRLF.
    if (std::max(end.at, line_end) + 1 >= data.size() && !scan.final) break;
    if (end.damage) {
      frames.add(at, end.at = line_end, *end.damage);
    } else if (!is_blank(data.substr(at, end.at - at), dialect.delimiter)) {
      frames.add(at, end.at);
    }
    frames.lines += 1 + count_line_ends(data.substr(line_end, end.at - line_end));
    at = std::min(end.at + (data.substr(end.at, 2) == "\r\n" ? 2 : 1), data.size());
    if (end.damage && !scan.recover) break;
  }
  return frames;
}

Cells split_csv(const Spans& records, const Dialect& dialect, Offsets positions) {
  struct Field {
    const char* start;
    uint32_t size;
    bool escaped;
  };
  constexpr size_t kUnwanted = std::numeric_limits<size_t>::max();
  const size_t rows = records.size(), count = rows * positions.size();

  std::vector<size_t> first_cell;  // by position
  for (size_t column = 0; column < positions.size(); ++column) {
    const auto position = static_cast<uint32_t>(positions[column]);
    if (position >= first_cell.size()) first_cell.resize(position + size_t{1}, kUnwanted);
    if (first_cell[position] != kUnwanted) throw std::invalid_argument("a position is repeated");
    first_cell[position] = column * rows;
  }

  Cells cells;
  Buffer<Field> fields;
  fields.extend(count);
  size_t total = 0;
  for (size_t row = 0; row < rows; ++row) {
    if (records[row].size() > INT32_MAX) throw std::length_error("a CSV record is over 2 GiB");
    size_t position = 0;
    const auto keep = [&](Bytes text, bool quoted) {
      if (position < first_cell.size() && first_cell[position] != kUnwanted) {
        const bool escaped = quoted && text.find('"') != npos;
        fields[first_cell[position] + row] = {text.data(), uint32_t(text.size()), escaped};
        total += text.size();
      }
      ++position;
    };
    const bool sound = for_each_field(records[row], dialect, keep);
    cells.counts.push(sound ? static_cast<int32_t>(position) : -1);
    while (position < first_cell.size()) keep(records[row].substr(0, 0), false);
  }

  uint8_t* const text = cells.text.data.extend(total);
  int64_t* const ends = cells.text.offsets.extend(count);
  uint8_t* const filled = cells.filled.extend(count / 8 + 1);
  std::memset(filled, 0, cells.filled.size());
  uint8_t* out = text;
  for (size_t i = 0; i < count; ++i) {
    const auto [start, size, escaped] = fields[i];
    if (escaped) {
      out = unquote({start, size}, out);
    } else {
      copy_bytes(out, start, size);
      out += size;
    }
    ends[i] = out - text;
    filled[i / 8] |= (size > 0) << (i % 8);
  }
  cells.text.data.truncate(out - text);
  return cells;
}

std::optional<std::vector<std::string>> split_record(Bytes record, const Dialect& dialect) {
  std::vector<std::string> fields;
  const bool sound = for_each_field(record, dialect, [&](Bytes text, bool quoted) {
    std::string& field = fields.emplace_back(text);
    if (quoted) field.erase(unquote(text, field.begin()), field.end());
  });
  if (!sound) return {};
  return fields;
}

}  // namespace feedline
