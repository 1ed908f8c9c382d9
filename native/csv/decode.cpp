// Records are decoded in tiles of a few thousand cells, which stay in the cache. First the tile's
// fields are found. Then each column is read down the tile by a loop made for its type, so that
// branches are predictable. A cell that this loop cannot read takes a slower way by itself.
#include "decode.h"

#include <stdexcept>

#include "../common/short_strings.h"
#include "cells.h"
#include "fields.h"
#include "numbers.h"

namespace feedline {
namespace {

constexpr size_t kTileCells = 4096, kTileBytes = 4 << 20;
constexpr size_t kShortText = 32;  // Text up to this size is copied in one move.
constexpr int kAhead = 1024;       // bytes

struct Rule : CellRule {
  Rule(const CellRule& rule, const Dialect& dialect) : CellRule(rule), missing(rule.markers) {
    const auto has_digit = [](Bytes marker) { return std::ranges::any_of(marker, is_digit); };
    quick = type == CellType::Text ? markers.empty() && !dialect.spaced && !dialect.escape
                                   : type != CellType::Boolean && type != CellType::Other &&
                                         std::ranges::none_of(markers, has_digit);
  }

  Markers missing;
  bool quick;  // whether a plain cell can be taken as it stands
};

// The way for a cell without quotes or blanks that is not missing.
template <class Number>
bool read_slowly(Bytes text, const CellRule& rule, Number& value) {
  if (rule.type == CellType::Other) return false;
  if (rule.type == CellType::Boolean) {
    value = text == "1" || equals_in_any_case(text, "true");
    return value || text == "0" || equals_in_any_case(text, "false");
  }
  if (text.size() > 1 && text[0] == '+' && is_digit(text[1])) text.remove_prefix(1);
  if constexpr (std::is_floating_point_v<Number>) {
    return any_float(text, rule.point, value) &&
           !(rule.inferred && std::abs(value) >= kExactInDouble &&
             text.find_first_not_of("-0123456789") == Bytes::npos);
  } else {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    return error == std::errc{} && end == text.data() + text.size() && value >= rule.low &&
           value <= rule.high && !(rule.inferred && is_zero_led(text));
  }
}

bool each_line_has(size_t fields, Bytes record, const Dialect& dialect) {
  const Dialect unquoting{dialect.delimiter, false, {}, dialect.escape};
  for (size_t at = 0, end; at < record.size(); at = end + 1) {
    end = std::min(record.find('\n', at), record.size());
    if (count_fields(record.substr(at, end - at), unquoting) != int64_t(fields)) return false;
  }
  return true;
}

class Decoder {
 public:
  Decoder(const Spans& records, const DecodePlan& plan, bool portable)
      : records_(records),
        plan_(plan),
        dialect_(plan.dialect),
        portable_(portable),
        gap_(static_cast<uint32_t>(dialect_.delimiter.size())),
        stride_(plan.fields + 1),
        most_rows_(std::clamp<size_t>(kTileCells / stride_ / 4 * 4, 8, kTileRows)) {
    for (const CellRule& rule : plan.rules) rules_.emplace_back(rule, dialect_);
    bounds_.extend(most_rows_ * stride_ + kBlock + 8);
    size_t column = 0;
    for (const Output& output : plan.outputs) {
      for (const size_t end = column + output.width; column < end; ++column) check(column, output);
      Values& values = result_.outputs.emplace_back();
      values.data.extend(records.size() * output.width * output.item_size);
      if (!output.item_size) *values.offsets.extend(records.size() * output.width + 1) = 0;
    }
  }

  Decoded run() {
    for (; first_ < records_.size(); first_ += rows_) {
      start_tile();
      with_simd(portable_, [&]<class Simd>(Simd) {
        const Quotes<Simd> quotes(dialect_);
        for (size_t row = 0; row < rows_; ++row)
          if (!find_regular_fields<Simd>(row, quotes)) walk_fields(row);
        any_empty_ = has_empty_cell();
      });
      size_t column = 0;
      for (size_t number = 0; number < plan_.outputs.size(); ++number) {
        const Output& output = plan_.outputs[number];
        Values& values = result_.outputs[number];
        if (!output.item_size) read_text(column, output.width, values);
        for (size_t slot = 0; output.item_size && slot < output.width; ++slot)
          read_column({column + slot, slot, output, values});
        column += output.width;
      }
    }
    return std::move(result_);
  }

 private:
  // A column of numbers, and where it goes.
  struct Target {
    size_t column, slot;
    const Output& output;
    Values& values;
  };

  void check(size_t column, const Output& output) const {
    if (column >= std::min(plan_.positions.size(), plan_.rule_numbers.size()) ||
        size_t(plan_.positions[column]) >= plan_.fields ||
        size_t(plan_.rule_numbers[column]) >= rules_.size() ||
        (output.item_size && rule_of(column).fill.size() != output.item_size) ||
        (output.item_size & (output.item_size - 1)) || output.item_size > 8)
      throw std::invalid_argument("the columns do not fit the plan");
  }

  const Rule& rule_of(size_t column) const { return rules_[plan_.rule_numbers[column]]; }

  // Takes the next records. Vector loads reach past a cell, so a tile at the buffer's edge is
  // copied.
  NOINLINE void start_tile() {
    const int64_t *const starts = &records_.starts[first_], *const ends = &records_.ends[first_];
    const size_t most = std::min(most_rows_, records_.size() - first_), size = records_.data.size();
    size_t end = origin_ = starts[0];
    for (rows_ = 0; rows_ < most && size_t(starts[rows_]) >= end; end = ends[rows_++]) {
      if (size_t(ends[rows_]) > size || size_t(starts[rows_]) > size_t(ends[rows_]))
        throw std::out_of_range("a record lies outside the buffer");
      if (rows_ && ends[rows_] - origin_ > kTileBytes) break;
    }
    if ((tile_bytes_ = end - origin_) > INT32_MAX)
      throw std::length_error("a CSV record is over 2 GiB");
    any_quotes_ = false;
    text_ = records_.data.data() + origin_;
    if (origin_ < kBlock || size - end < kBlock) {
      padded_.truncate(0);
      padded_.fill(kBlock, 0);
      padded_.append(text_, tile_bytes_);
      padded_.fill(kBlock, 0);
      text_ = padded_.data() + kBlock;
    }
  }

  Bytes record(size_t row) const {
    const int64_t start = records_.starts[first_ + row];
    return {text_ + (start - origin_), size_t(records_.ends[first_ + row] - start)};
  }

  // False if the record needs `walk_fields`.
  template <class Simd>
  bool find_regular_fields(size_t row, Quotes<Simd> quotes) {
    const char delimiter = dialect_.delimiter[0];
    if (gap_ > 1 || (dialect_.spaced && delimiter == ' ')) return false;
    const Bytes text = record(row);
    const auto start = static_cast<uint32_t>(text.data() - text_);
    uint32_t *out = &bounds_[row * stride_], *const last = out + stride_;
    *out++ = start;
    for (uint32_t at = 0; at <= text.size(); at += kBlock) {
      PREFETCH(beside(text.data() + at, kAhead));
      const size_t left = text.size() - at;
      const uint64_t end = uint64_t{left < kBlock} << (left % kBlock), used = end - 1;
      const auto [inside, irregular] = quotes.next(text.data() + at, at == 0, end, used);
      uint64_t found = ((Simd::find(text.data() + at, delimiter) & used) | end) & ~inside;
      uint32_t* const stop = out + std::popcount(found);
      if (irregular || (inside & end) || stop > last) return false;
      // Writing a few too many costs less than a branch on each.
      do {
        for (int i = 0; i < 8; ++i, found &= found - 1)
          *out++ = start + at + 1 + std::countr_zero(found | uint64_t{1} << 63);
      } while (found);
      out = stop;
    }
    if (out != last) return false;
    if (quotes.seen()) note_quotes(row);
    return true;
  }

  NOINLINE void walk_fields(size_t row) {
    uint32_t* const bounds = &bounds_[row * stride_];
    bounds[0] = static_cast<uint32_t>(record(row).data() - text_);
    const int64_t count = for_each_field(record(row), dialect_, [&](size_t number, Bytes field) {
      if (number < plan_.fields)
        bounds[number + 1] = bounds[number] + uint32_t(field.size()) + gap_;
    });
    if (dialect_.quote && record(row).find(*dialect_.quote) != Bytes::npos) note_quotes(row);
    if (count == int64_t(plan_.fields)) return;
    result_.uneven_rows.push(first_ + row);
    result_.uneven_counts.push(count);
    if (count < int64_t(plan_.fields)) std::fill_n(bounds, stride_, 0);
  }

  NOINLINE void note_quotes(size_t row) {
    any_quotes_ = true;
    const Bytes text = record(row);
    if (text.find('\n') != Bytes::npos && each_line_has(plan_.fields, text, dialect_))
      result_.merged_rows.push(first_ + row);
  }

  bool has_empty_cell() const {
    const uint32_t* const bounds = bounds_.view().data();
    uint32_t count = 0;
    for (size_t i = 1; i < rows_ * stride_; ++i) count += bounds[i] - bounds[i - 1] == gap_;
    // The step from one record to the next is no cell.
    for (size_t i = stride_; i < rows_ * stride_; i += stride_)
      count -= bounds[i] - bounds[i - 1] == gap_;
    return count;
  }

  // The bounds of a short record are all equal, so its cells have a size below zero here. No quick
  // way takes a cell that long.
  Bytes content(const uint32_t* bounds) {
    if (bounds[0] == bounds[1]) return {};
    return unquoted({text_ + bounds[0], bounds[1] - bounds[0] - gap_}, dialect_, scratch_);
  }

  uint8_t* validity(Values& values, size_t width) {
    if (!values.valid.size()) values.valid.fill(records_.size() * width, 1);
    return &values.valid[first_ * width];
  }

  void read_column(const Target& target) {
    const CellType type = rule_of(target.column).type;
    const size_t size = target.output.item_size;
    if (target.output.floating && size == 4) {
      if (type == CellType::Float32) return read_numbers<float, float>(target);
      if (type == CellType::Float64) return read_numbers<double, float>(target);
      return read_numbers<int64_t, float>(target);
    }
    if (type == CellType::Float64 && size == 8) return read_numbers<double, double>(target);
    if (size == 8) return read_numbers<int64_t, int64_t>(target);
    if (size == 4) return read_numbers<int64_t, int32_t>(target);
    if (size == 2) return read_numbers<int64_t, int16_t>(target);
    read_numbers<int64_t, int8_t>(target);
  }

  template <class Number, class Stored>
  void read_numbers(const Target& target) {
    const Rule& rule = rule_of(target.column);
    const Cells cells{text_,         &bounds_[plan_.positions[target.column]], rows_, stride_, gap_,
                      dialect_.quote};
    const size_t width = target.output.width;
    Stored* const out =
        reinterpret_cast<Stored*>(target.values.data.data()) + first_ * width + target.slot;
    const auto read_row = [&](size_t row) {
      out[row * width] = read_cell<Number, Stored>(target, row, cells.bounds + row * stride_);
    };
    if (!rule.quick) {
      for (size_t row = 0; row < cells.rows; ++row) read_row(row);
      return;
    }

    const int64_t limit = std::is_integral_v<Stored> ? INT64_MAX : kExactInFloat;
    const NumberForm form{rule.point, rule.inferred, std::max(rule.low, -limit),
                          std::min(rule.high, limit)};
    const Left left = with_simd(portable_, [&]<class Simd>(Simd) {
      return read_quickly<Simd, Number>(cells, form, out, width);
    });
    for (const size_t row : left.view()) read_row(row);

    // Empty cells now hold zero. They come at random, so these loops have no branch.
    const Stored fill = load<Stored>(rule.fill.data());
    if (!any_empty_ || (rule.has_default && rule.fill.find_first_not_of('\0') == Bytes::npos))
      return;
    uint8_t present[kTileRows], all_present = 1;
    for (size_t row = 0; row < cells.rows; ++row)
      all_present &= present[row] = cells.size(row) != 0;
    if (all_present) return;
    for (size_t row = 0; row < cells.rows; ++row) {
      const Stored choices[] = {fill, out[row * width]};
      out[row * width] = choices[present[row]];
    }
    if (rule.has_default) return;
    uint8_t* const valid = validity(target.values, width) + target.slot;
    for (size_t row = 0; row < cells.rows; ++row) valid[row * width] &= present[row];
  }

  template <class Number, class Stored>
  NOINLINE Stored read_cell(const Target& target, size_t row, const uint32_t* bounds) {
    const Rule& rule = rule_of(target.column);
    const Bytes cell = content(bounds), text = trimmed(cell);
    if (cell.empty() || rule.missing.contain(text)) {
      const size_t width = target.output.width;
      if (!rule.has_default) validity(target.values, width)[row * width + target.slot] = 0;
      return load<Stored>(rule.fill.data());
    }
    if (Number value{}; read_slowly(text, rule, value) && fits<Stored>(value))
      return static_cast<Stored>(value);
    result_.odd_rows.push(first_ + row);
    result_.odd_columns.push(target.column);
    result_.odd_cells.push(cell);
    return 0;
  }

  NOINLINE Bytes text_of(const Rule& rule, const uint32_t* bounds) {
    const Bytes cell = content(bounds);
    const bool missing =
        cell.empty() || (!rule.markers.empty() && rule.missing.contain(trimmed(cell)));
    return missing ? Bytes(rule.fill) : cell;
  }

  // A single column and a tile without quotes are usual, and each gets a shorter loop.
  void read_text(size_t first_column, size_t width, Values& values) {
    const auto read = [&](auto width, auto any_quotes) {
      with_simd(portable_, [&]<class Simd>(Simd) {
        copy_text<Simd>(first_column, width, any_quotes, values);
      });
    };
    constexpr std::integral_constant<size_t, 1> kOne;
    if (any_quotes_) return read(width, std::true_type{});
    width == 1 ? read(kOne, std::false_type{}) : read(width, std::false_type{});
  }

  template <class Simd>
  void copy_text(size_t first_column, auto width, auto any_quotes, Values& values) {
    const size_t rows = rows_, stride = stride_, before = values.data.size();
    const char* const text = text_;
    const uint32_t *const all_bounds = bounds_.data(), gap = gap_;
    const char quote = dialect_.quote.value_or(0);
    const int64_t* const positions = &plan_.positions[first_column];

    size_t room = kShortText;
    bool quick = true, has_fill = false, any_default = false;
    for (size_t slot = 0; slot < width; ++slot) {
      const Rule& rule = rule_of(first_column + slot);
      quick &= rule.quick;
      has_fill |= !rule.fill.empty();
      room += rows * rule.fill.size();
      any_default |= rule.has_default;
      const uint32_t* bounds = all_bounds + positions[slot];
      for (size_t row = 0; row < rows; ++row, bounds += stride) room += bounds[1] - bounds[0];
    }
    // The first tile's share of text is a good guess for the whole buffer's.
    if (!first_ && rows < records_.size())
      values.data.reserve(
          room * std::min(records_.data.size() / (tile_bytes_ + 1), records_.size() / rows));

    // The sizes that are copied as they stand. An empty cell is not, if it stands for a default.
    const uint32_t shortest = has_fill, span = quick ? kShortText + 1 - shortest : 0;
    uint8_t* out = values.data.extend(room);
    uint8_t* const data = values.data.data();
    int64_t* const offsets = &values.offsets[first_ * width];
    int64_t* end = offsets + 1;
    const int64_t first_position = positions[0];
    for (const uint32_t *row = all_bounds, *stop = row + rows * stride; row != stop; row += stride) {
      for (size_t slot = 0; slot < width; ++slot) {
        const uint32_t* const bounds = row + (width == 1 ? first_position : positions[slot]);
        uint32_t size = bounds[1] - bounds[0] - gap;
        const char* cell = text + bounds[0];
        if (any_quotes) {
          const bool quoted = (size > 1) & (*cell == quote);
          cell += quoted;
          size -= 2 * quoted;
        }
        // A wide table fills more buffers at once than the processor follows by itself.
        PREFETCH(beside(out, kAhead));
        PREFETCH(beside(end, kAhead));
        if (size - shortest < span &&
            !(any_quotes && Simd::find(cell, quote) & ((uint64_t{1} << size) - 1))) [[likely]] {
          std::memcpy(out, cell, kShortText);
          out += size;
        } else {
          const Bytes value = text_of(rule_of(first_column + slot), bounds);
          copy_bytes(out, value.data(), value.size());
          out += value.size();
        }
        *end++ = out - data;
      }
    }
    values.data.truncate(out - data);

    uint8_t bits = 0;
    for (const uint8_t* at = data + before; at != out; ++at) bits |= *at;
    values.ascii &= bits < 0x80;

    int64_t empty_cells = 0;
    for (size_t i = 0; i < rows * width; ++i) empty_cells += offsets[i] == offsets[i + 1];
    if (!empty_cells) return;
    uint8_t* const valid = validity(values, width);
    for (size_t i = 0; i < rows * width; ++i) valid[i] = offsets[i] != offsets[i + 1];
    for (size_t slot = 0; any_default && slot < width; ++slot) {
      if (rule_of(first_column + slot).has_default)
        for (size_t row = 0; row < rows; ++row) valid[row * width + slot] = 1;
    }
  }

  const Spans& records_;
  const DecodePlan& plan_;
  const Dialect& dialect_;
  const bool portable_;
  const uint32_t gap_;  // the delimiter's size
  const size_t stride_, most_rows_;
  std::vector<Rule> rules_;
  Decoded result_;
  std::string scratch_;

  // The tile: `rows_` records from number `first_` on, whose text starts at `origin_` in the
  // buffer.
  size_t first_ = 0, rows_ = 0, origin_ = 0, tile_bytes_ = 0;
  const char* text_ = nullptr;
  bool any_empty_ = false, any_quotes_ = false;
  Buffer<char> padded_;
  // For each record, where in `text_` each field starts, and where one more would.
  Buffer<uint32_t> bounds_;
};

}  // namespace

Decoded decode_csv(const Spans& records, const DecodePlan& plan, bool portable) {
  return Decoder(records, plan, portable).run();
}

}  // namespace feedline
