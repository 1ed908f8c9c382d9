#include <map>
#include <unordered_map>

#include "../common/short_strings.h"
#include "lookup.h"
#include "outline.h"
#include "stencil.h"
#include "wire.h"

namespace feedline {
namespace {

// A wide record writes to more buffers in turn than the processor can follow by itself.
template <class T>
void prefetch_end(const Buffer<T>& buffer) {
  const auto end = reinterpret_cast<uintptr_t>(buffer.view().data() + buffer.size());
  PREFETCH(reinterpret_cast<const void*>(end + 64));
}

inline bool read_plain(const PlainEntry& entry, FeatureValues& out) {
  const Bytes content = entry.content;
  prefetch_end(out.counts);
  if (entry.kind == Kind::Float) {
    prefetch_end(out.floats);
    if (content.size() == sizeof(float)) {
      out.floats.push(load<float>(content.data()));
    } else {
      out.floats.append(content.data(), content.size() / sizeof(float));
    }
    out.counts.push(static_cast<int32_t>(content.size() / sizeof(float)));
    return content.size() % sizeof(float) == 0;
  }
  if (entry.kind == Kind::Bytes) {
    prefetch_end(out.strings.data);
    prefetch_end(out.strings.offsets);
    copy_string(out.strings.data.extend(content.size()), content.data(), content.size());
    out.strings.offsets.push(out.strings.data.size());
    out.counts.push(1);
    return true;
  }
  prefetch_end(out.integers);
  const size_t before = out.integers.size();
  const bool sound = read_integers(content, out);
  out.counts.push(static_cast<int32_t>(out.integers.size() - before));
  return sound;
}

bool read_list(Bytes list, Kind kind, FeatureValues& out) {
  Reader reader(list);
  while (!reader.done()) {
    const uint32_t field_tag = read_tag(reader);
    if (kind == Kind::Bytes && field_tag == tag(1)) {
      out.strings.push(reader.delimited());
    } else if (kind == Kind::Float && field_tag == tag(1)) {
      const Bytes run = reader.delimited();
      if (run.size() % sizeof(float)) return false;
      out.floats.append(run.data(), run.size() / sizeof(float));
    } else if (kind == Kind::Int64 && field_tag == tag(1)) {
      if (!read_integers(reader.delimited(), out)) return false;
    } else if (kind == Kind::Float && field_tag == tag(1, kFixed32)) {
      out.floats.push(reader.fixed<float>());
    } else if (kind == Kind::Int64 && field_tag == tag(1, kVarint)) {
      out.integers.push(static_cast<int64_t>(reader.varint()));
    } else {
      skip_field(reader, field_tag);
    }
  }
  return reader.ok();
}

size_t value_count(const FeatureValues& out) {  // Only one kind is ever in use.
  return out.floats.size() + out.integers.size() + out.strings.size();
}

void keep_values(FeatureValues& out, size_t count) {
  out.floats.truncate(std::min(count, out.floats.size()));
  out.integers.truncate(std::min(count, out.integers.size()));
  out.strings.truncate(std::min(count, out.strings.size()));
}

// Takes back the entry that was read last.
void remove_entry(FeatureValues& out, bool sequence) {
  for (int32_t lists = sequence ? out.steps.pop() : 1; lists > 0; --lists)
    keep_values(out, value_count(out) - std::max(out.counts.pop(), 0));
}

// Appends one Feature to a column. The Feature may come in parts, which protobuf merges: lists
// of one kind are joined, and a list of another kind replaces them.
class FeatureReader {
 public:
  FeatureReader(Kind wanted, FeatureValues& out)
      : wanted_(wanted), out_(out), start_(value_count(out)) {}

  bool merge(Bytes feature) {
    return for_each_child(feature, [&](uint32_t field, Bytes list) {
      if (field > 3) return true;
      found_ = static_cast<Kind>(field);
      if (found_ == wanted_) [[likely]]
        return read_list(list, wanted_, out_);
      keep_values(out_, start_);
      FeatureValues unused;
      return read_list(list, found_, unused);
    });
  }

  // Records the count, and returns the kind if it is not the wanted one.
  Kind finish() {
    const bool listed = found_ == wanted_ && found_ != Kind::None;
    out_.counts.push(listed ? static_cast<int32_t>(value_count(out_) - start_) : -1);
    return listed ? Kind::None : found_;
  }

 private:
  Kind wanted_, found_ = Kind::None;
  FeatureValues& out_;
  size_t start_;
};

struct Verdict {
  bool sound = true;
  Kind other = Kind::None;  // a kind that was found and not wanted
};

// Appends a map entry's value to a column.
Verdict read_entry(Bytes entry, Kind kind, bool sequence, FeatureValues& out) {
  Verdict verdict;
  if (!sequence) {
    FeatureReader reader(kind, out);
    verdict.sound = for_each_child(entry, 2, [&](Bytes part) { return reader.merge(part); });
    verdict.other = reader.finish();
    return verdict;
  }
  const size_t before = out.counts.size();
  verdict.sound = for_each_child(entry, 2, [&](Bytes feature_list) {
    return for_each_child(feature_list, 1, [&](Bytes step) {
      FeatureReader reader(kind, out);
      const bool sound = reader.merge(step);
      if (const Kind other = reader.finish(); other != Kind::None) verdict.other = other;
      return sound;
    });
  });
  out.steps.push(static_cast<int32_t>(out.counts.size() - before));
  return verdict;
}

Verdict examine_entry(Bytes entry, bool sequence) {
  FeatureValues unused;
  return read_entry(entry, Kind::None, sequence, unused);
}

// Sizes each buffer for the whole chunk from its first record, within its share of the input.
NOINLINE void reserve_like_first(FeatureValues& out, size_t rows, size_t most) {
  const auto scale = [&](auto& buffer) { buffer.reserve(std::min(buffer.size() * rows, most)); };
  scale(out.floats);
  scale(out.integers);
  scale(out.counts);
  if (!out.strings.size()) return;
  scale(out.strings.offsets);
  out.strings.data.reserve(std::min((out.strings.data.size() + 8) * rows, most));
}

class Parser {
 public:
  Parser(std::span<const FeatureKey> keys, bool exhaustive)
      : keys_(keys),
        exhaustive_(exhaustive),
        sequences_(exhaustive || std::ranges::any_of(keys, &FeatureKey::sequence)) {
    parsed_.features.resize(keys.size());
    columns_.reserve(keys.size());
    for (const FeatureKey& key : keys) {
      columns_.push_back({key.name, key.kind, key.sequence, &parsed_.features[columns_.size()]});
      by_name_[key.sequence][key.name] = &columns_.back();
    }
  }

  ParsedExamples parse(const Spans& records) && {
    Stencil stencil;
    Outline outline;
    FeatureLookup lookup;
    size_t next_model = 0;   // Ever further on, so that data with no pattern pays for few models.
    size_t next_lookup = 0;  // It rests after a miss, for the same reason.
    while (row_ < records.size()) {
      size_t count = stencil.read(records, row_);
      if (!count) count = outline.read(records, row_);
      if (!count && row_ < next_model && row_ >= next_lookup) {
        count = lookup.read(records, row_);
        if (!count) next_lookup = row_ + 16;
      }
      if (count) {
        row_ += count;
        continue;
      }
      const Bytes record = records[row_];
      parse_record(record);
      if (row_ == 0 && records.size() > 1) {
        lookup = FeatureLookup(keys_, parsed_.features, exhaustive_);
        for (FeatureValues& out : parsed_.features)
          reserve_like_first(out, records.size(), records.data.size() / columns_.size());
      }
      if (row_ >= next_model && row_ + 1 < records.size() && !faulty()) {
        const auto entries = model_entries(record, columns_.size(), [&](Bytes name) {
          const auto found = by_name_[0].find(name);
          return found == by_name_[0].end() ? nullptr : found->second->out;
        });
        stencil = Stencil(record, entries);
        outline = Outline(entries);
        next_model = 2 * row_ + 8;
      }
      ++row_;
    }
    for (FeatureValues& out : parsed_.features) {
      int32_t differs = 0;
      for (const int32_t count : out.counts.view()) differs |= count ^ out.counts[0];
      out.uniform = !differs;
    }
    return std::move(parsed_);
  }

 private:
  struct Column {
    Bytes name;
    Kind kind;
    bool sequence;
    FeatureValues* out;
    Column* next = nullptr;
    size_t row = SIZE_MAX;    // the last record that had it
    Kind other = Kind::None;  // a wrong kind in this record
  };

  static bool same(Bytes a, Bytes b) {  // Names are too short to pay for a call to memcmp.
    const size_t size = a.size();
    if (size != b.size()) return false;
    if (size < 4)
      return !size || (a[0] == b[0]) & (a[size / 2] == b[size / 2]) & (a.back() == b.back());
    const auto differ = [&](size_t at) { return load<uint32_t>(&a[at]) ^ load<uint32_t>(&b[at]); };
    uint32_t differs = differ(size - 4);
    for (size_t at = 0; at + 4 < size; at += 4) differs |= differ(at);
    return !differs;
  }

  FLATTEN void parse_record(Bytes record) {
    Column** guess = &first_;
    size_t plain = 0;
    const bool sound = for_each_entry(record, sequences_, [&](Bytes entry, bool sequence) {
      // Most writers keep one order, so expect the feature that came next in the last record.
      Column* column = *guess;
      const PlainEntry usual(entry);
      if (!column || sequence || column->sequence || usual.kind != column->kind ||
          usual.kind == Kind::None || column->row == row_ || !same(usual.name, column->name))
          [[unlikely]]
        return read_any(entry, sequence, guess);
      column->row = row_;
      guess = &column->next;
      ++plain;
      return read_plain(usual, *column->out);
    });
    if (!sound) report(Problem::Malformed, {}, Kind::None);
    if (plain < columns_.size() || replaced_) finish_record();
  }

  NOINLINE bool read_any(Bytes entry, bool sequence, Column**& guess) {
    Bytes name;
    if (!read_name(entry, name)) return false;
    Column* column = *guess;
    if (!column || column->sequence != sequence || !same(name, column->name)) {
      const auto found = by_name_[sequence].find(name);
      if (found == by_name_[sequence].end())
        return !exhaustive_ || check_unlisted(name, entry, sequence);
      column = *guess = found->second;
    }
    guess = &column->next;
    // The last entry of a name replaces the others.
    if (std::exchange(column->row, row_) == row_) {
      remove_entry(*column->out, sequence);
      replaced_ = true;
    }
    const Verdict verdict = read_entry(entry, column->kind, sequence, *column->out);
    column->other = verdict.other;
    return verdict.sound;
  }

  bool check_unlisted(Bytes name, Bytes entry, bool sequence) {
    const Verdict verdict = examine_entry(entry, sequence);
    if (verdict.sound && verdict.other != Kind::None)
      report(Problem::Unlisted, name, verdict.other);
    return verdict.sound;
  }

  NOINLINE void finish_record() {
    for (Column& column : columns_) {
      if (column.row != row_) (column.sequence ? column.out->steps : column.out->counts).push(-1);
      if (const Kind other = std::exchange(column.other, Kind::None); other != Kind::None)
        report(Problem::WrongKind, column.name, other);
    }
    replaced_ = false;
  }

  bool faulty() const { return !parsed_.faults.empty() && parsed_.faults.back().record == row_; }

  NOINLINE void report(Problem problem, Bytes name, Kind found) {
    if (!faulty()) parsed_.faults.push_back({row_, problem, std::string(name), found});
  }

  const std::span<const FeatureKey> keys_;
  const bool exhaustive_, sequences_;
  ParsedExamples parsed_;
  std::vector<Column> columns_;
  std::unordered_map<Bytes, Column*> by_name_[2];
  Column* first_ = nullptr;
  size_t row_ = 0;
  bool replaced_ = false;
};

}  // namespace

ParsedExamples parse_examples(const Spans& records, std::span<const FeatureKey> keys,
                              bool exhaustive) {
  return Parser(keys, exhaustive).parse(records);
}

Survey survey_examples(const Spans& records) {
  using Name = std::pair<Bytes, bool>;
  Survey survey;
  std::map<Name, size_t> known;
  for (size_t row = 0; row < records.size(); ++row) {
    std::vector<Name> names;
    std::map<Name, Kind> kinds;
    const auto note = [&](Bytes entry, bool sequence) {
      Bytes name;
      if (!read_name(entry, name)) return false;
      const Verdict verdict = examine_entry(entry, sequence);
      kinds[names.emplace_back(name, sequence)] = verdict.other;
      return verdict.sound;
    };
    if (!for_each_entry(records[row], true, note)) {
      ++survey.malformed;
      continue;
    }
    for (const Name& name : names) {
      const auto [place, fresh] = known.try_emplace(name, survey.keys.size());
      if (fresh) survey.keys.push_back({std::string(name.first), Kind::None, name.second});
      if (Kind& kind = survey.keys[place->second].kind; kind == Kind::None) kind = kinds[name];
    }
  }
  return survey;
}

}  // namespace feedline
