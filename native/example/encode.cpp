// Writes key before value, one packed run and nothing else: the form every reader accepts.
#include <bit>

#include "../common/frames.h"
#include "example.h"

namespace feedline {
namespace {

size_t varint_size(uint64_t value) { return value < 0x80 ? 1 : (std::bit_width(value) + 6) / 7; }

// The size of a length-delimited field with `content` bytes in it.
size_t field_size(size_t content) { return 1 + varint_size(content) + content; }

struct Writer {
  uint8_t* at;

  void varint(uint64_t value) {
    for (; value >= 0x80; value >>= 7) *at++ = static_cast<uint8_t>(value | 0x80);
    *at++ = static_cast<uint8_t>(value);
  }
  void open(int field, size_t content) {
    *at++ = static_cast<uint8_t>(field << 3 | 2);
    varint(content);
  }
  void field(int number, Bytes content) {
    open(number, content.size());
    at = std::copy(content.begin(), content.end(), at);
  }
};

// One Feature: list number `index` of a column.
class Feature {
 public:
  Feature(const FeatureColumn& column, size_t index)
      : column_(&column), first_(column.lists[index]), last_(column.lists[index + 1]) {
    switch (column.key.kind) {
      case Kind::Float: values_ = (last_ - first_) * sizeof(float); break;
      case Kind::Int64:
        for (size_t i = first_; i < last_; ++i) values_ += varint_size(integer(i));
        break;
      default:
        for (size_t i = first_; i < last_; ++i) values_ += field_size(string(i).size());
    }
    list_ = column.key.kind == Kind::Bytes || !values_ ? values_ : field_size(values_);
  }

  size_t size() const { return field_size(list_); }
  size_t values_size() const { return values_; }

  void write(Writer& out) const {
    const Kind kind = column_->key.kind;
    out.open(static_cast<int>(kind), list_);
    if (values_ && kind != Kind::Bytes) out.open(1, values_);
    write_values(out);
  }

  void write_values(Writer& out) const {
    const Kind kind = column_->key.kind;
    if (kind == Kind::Float) {
      copy_bytes(out.at, column_->values.data() + first_ * sizeof(float), values_);
      out.at += values_;
    } else if (kind == Kind::Int64) {
      for (size_t i = first_; i < last_; ++i) out.varint(integer(i));
    } else {
      for (size_t i = first_; i < last_; ++i) out.field(1, string(i));
    }
  }

 private:
  uint64_t integer(size_t i) const {
    uint64_t value;
    std::memcpy(&value, column_->values.data() + i * sizeof value, sizeof value);
    return value;
  }
  Bytes string(size_t i) const {
    return Spans::packed(column_->values, column_->string_offsets)[i];
  }

  const FeatureColumn* column_;
  size_t first_, last_, values_ = 0, list_;
};

// One map entry, whose Features are [first, last) of the row's.
struct Entry {
  const FeatureKey* key;
  size_t first, last, value_size;

  size_t size() const { return field_size(key->name.size()) + field_size(value_size); }
};

// Where the last record has each column's values. Most rows' values take the same room, and then
// the rest of the record can be copied.
class Template {
 public:
  void clear() { slots_.clear(); }
  void add(size_t end, const Feature& feature) {
    slots_.push_back({end - feature.values_size(), feature.values_size()});
  }

  // Writes a row's values over a copy of the last record. False if they do not fit.
  bool fill(std::span<const FeatureColumn> columns, size_t row, uint8_t* record) const {
    for (size_t i = 0; i < columns.size(); ++i) {
      const Feature feature(columns[i], row);
      if (feature.values_size() != slots_[i].size) return false;
      Writer out{record + slots_[i].start};
      feature.write_values(out);
    }
    return true;
  }

 private:
  struct Slot {
    size_t start, size;
  };
  std::vector<Slot> slots_;
};

}  // namespace

Packed encode_examples(std::span<const FeatureColumn> columns, size_t rows, bool framed) {
  Packed encoded;
  std::vector<Feature> features;
  std::vector<Entry> entries;
  const size_t header = framed ? kRecordHeader : 0, footer = framed ? kRecordFooter : 0;
  const bool regular = std::ranges::all_of(columns, [](const FeatureColumn& column) {
    return !column.key.sequence && column.present.empty();
  });
  Template last;
  size_t size = 0;      // of the last record's payload
  bool steady = false;  // whether the record before it had that size too

  for (size_t row = 0; row < rows; ++row) {
    if (regular && steady) {
      const size_t whole = header + size + footer;
      uint8_t* const record = encoded.data.extend(whole);
      std::memcpy(record, record - whole, whole);
      if (last.fill(columns, row, record)) {
        if (framed) seal_record(record, size);
        encoded.offsets.push(encoded.data.size());
        continue;
      }
      encoded.data.truncate(encoded.data.size() - whole);
    }

    last.clear();
    features.clear();
    entries.clear();
    size_t maps[2] = {0, 0};  // the sizes of the context and of the feature lists
    for (const FeatureColumn& column : columns) {
      if (!column.present.empty() && !column.present[row]) continue;
      Entry entry{&column.key, features.size(), 0, 0};
      if (column.key.sequence) {
        for (int64_t step = column.steps[row]; step < column.steps[row + 1]; ++step)
          entry.value_size += field_size(features.emplace_back(column, step).size());
      } else {
        entry.value_size = features.emplace_back(column, row).size();
      }
      entry.last = features.size();
      maps[column.key.sequence] += field_size(entries.emplace_back(entry).size());
    }

    const size_t new_size = field_size(maps[0]) + (maps[1] ? field_size(maps[1]) : 0);
    steady = std::exchange(size, new_size) == new_size;
    uint8_t* const record = encoded.data.extend(header + size + footer);
    Writer out{record + header};
    for (const bool sequence : {false, true}) {
      if (sequence && !maps[1]) break;
      out.open(1 + sequence, maps[sequence]);
      for (const Entry& entry : entries) {
        if (entry.key->sequence != sequence) continue;
        out.open(1, entry.size());
        out.field(1, entry.key->name);
        out.open(2, entry.value_size);
        for (size_t i = entry.first; i < entry.last; ++i) {
          if (sequence) out.open(1, features[i].size());
          features[i].write(out);
          if (regular) last.add(out.at - record, features[i]);
        }
      }
    }
    if (framed) seal_record(record, size);
    encoded.offsets.push(encoded.data.size());
  }
  return encoded;
}

}  // namespace feedline
