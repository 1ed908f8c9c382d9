#include <map>
#include <unordered_map>

#include "example.h"
#include "reader.h"

namespace feedline {
namespace {

enum Wire : uint32_t { kVarint, kFixed64, kDelimited, kGroup, kGroupEnd, kFixed32 };
constexpr int kMaxGroupDepth = 100;  // protobuf's own limit

constexpr uint32_t tag(uint32_t field, Wire wire = kDelimited) { return field << 3 | wire; }

uint32_t read_tag(Reader& reader) {
  const uint64_t value = reader.varint(5);
  if (value > UINT32_MAX) reader.fail();
  return static_cast<uint32_t>(value);
}

void skip_field(Reader& reader, uint32_t field_tag, int depth = 0) {
  if (field_tag >> 3 == 0 || depth > kMaxGroupDepth) return reader.fail();
  switch (field_tag & 7) {
    case kVarint: reader.varint(); break;
    case kFixed64: reader.take(8); break;
    case kDelimited: reader.delimited(); break;
    case kFixed32: reader.take(4); break;
    case kGroup:
      for (uint32_t inner; reader.ok() && (inner = read_tag(reader)) != field_tag + 1;)
        skip_field(reader, inner, depth + 1);
      break;
    default: reader.fail();
  }
}

// Calls visit(field number, content) for each length-delimited field and passes over the rest.
// False if the message is malformed or a visit says so.
template <class Visit>
inline bool for_each_child(Bytes message, Visit visit) {
  Reader reader(message);
  while (!reader.done()) {
    const uint32_t field_tag = read_tag(reader);
    if ((field_tag & 7) != kDelimited || field_tag >> 3 == 0) [[unlikely]] {
      skip_field(reader, field_tag);
    } else if (const Bytes child = reader.delimited();
               !reader.ok() || !visit(field_tag >> 3, child)) {
      return false;
    }
  }
  return reader.ok();
}

template <class Visit>
inline bool for_each_child(Bytes message, uint32_t wanted, Visit visit) {
  return for_each_child(
      message, [&](uint32_t field, Bytes child) { return field != wanted || visit(child); });
}

// Calls visit(name, entry, sequence) for each map entry of the context and the feature lists.
template <class Visit>
inline bool for_each_entry(Bytes record, bool sequences, Visit visit) {
  return for_each_child(record, [&](uint32_t field, Bytes map) {
    if (field > (sequences ? 2u : 1u)) return true;
    return for_each_child(map, 1, [&](Bytes entry) {
      Bytes name;
      return for_each_child(entry, 1, [&](Bytes key) { return name = key, true; }) &&
             visit(name, entry, field == 2);
    });
  });
}

inline bool read_list(Bytes list, Kind kind, FeatureValues& out) {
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
      Reader run(reader.delimited());
      while (!run.done()) out.integers.push(static_cast<int64_t>(run.varint()));
      if (!run.ok()) return false;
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

// Appends one Feature to a column. The Feature may come in parts, which protobuf merges: lists
// of one kind are joined, and a list of another kind replaces them.
class FeatureReader {
 public:
  FeatureReader(Kind wanted, FeatureValues& out) : wanted_(wanted), out_(out), start_(size()) {}

  bool merge(Bytes feature) {
    return for_each_child(feature, [&](uint32_t field, Bytes list) {
      if (field > 3) return true;
      found_ = static_cast<Kind>(field);
      if (found_ == wanted_) [[likely]]
        return read_list(list, wanted_, out_);
      discard();
      FeatureValues unused;
      return read_list(list, found_, unused);
    });
  }

  // Records the count, and returns the kind if it is not the wanted one.
  Kind finish() {
    const bool listed = found_ == wanted_ && found_ != Kind::None;
    out_.counts.push(listed ? static_cast<int32_t>(size() - start_) : -1);
    return listed ? Kind::None : found_;
  }

 private:
  size_t size() const {
    if (wanted_ == Kind::Float) return out_.floats.size();
    return wanted_ == Kind::Int64 ? out_.integers.size() : out_.strings.size();
  }
  void discard() {
    if (wanted_ == Kind::Float) out_.floats.truncate(start_);
    if (wanted_ == Kind::Int64) out_.integers.truncate(start_);
    if (wanted_ == Kind::Bytes) out_.strings.truncate(start_);
  }

  Kind wanted_, found_ = Kind::None;
  FeatureValues& out_;
  size_t start_;
};

struct Verdict {
  bool sound = true;
  Kind other = Kind::None;  // a kind that was found and not wanted
};

// Appends a map entry's value to a column. An entry with null data is absent.
inline Verdict read_entry(Bytes entry, Kind kind, bool sequence, FeatureValues& out) {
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
  out.steps.push(entry.data() ? static_cast<int32_t>(out.counts.size() - before) : -1);
  return verdict;
}

Verdict examine_entry(Bytes entry, bool sequence) {
  FeatureValues unused;
  return read_entry(entry, Kind::None, sequence, unused);
}

// Finds a feature's column by name. Writers keep one order, so the last record's is tried first.
class KeyFinder {
 public:
  static constexpr size_t kAbsent = SIZE_MAX;

  explicit KeyFinder(std::span<const FeatureKey> keys) : keys_(keys) {
    for (size_t i = 0; i < keys.size(); ++i) by_name_[keys[i].sequence][keys[i].name] = i;
  }

  size_t find(size_t position, Bytes name, bool sequence) {
    if (position == last_.size()) last_.push_back(kAbsent);
    size_t& guess = last_[position];
    if (guess != kAbsent && keys_[guess].sequence == sequence && same(keys_[guess].name, name))
      return guess;
    const auto found = by_name_[sequence].find(name);
    return guess = found == by_name_[sequence].end() ? kAbsent : found->second;
  }

 private:
  static bool same(Bytes a, Bytes b) {  // Names are too short to pay for a call to memcmp.
    if (a.size() != b.size()) return false;
    for (size_t i = 0; i < a.size(); ++i)
      if (a[i] != b[i]) return false;
    return true;
  }

  std::span<const FeatureKey> keys_;
  std::unordered_map<Bytes, size_t> by_name_[2];
  std::vector<size_t> last_;
};

// Sizes each buffer for the whole chunk from its first record, up to the size of the input.
void reserve_like_first(FeatureValues& out, size_t rows, size_t most) {
  const auto scale = [&](auto& buffer) { buffer.reserve(std::min(buffer.size() * rows, most)); };
  scale(out.floats);
  scale(out.integers);
  scale(out.counts);
  if (out.strings.size()) scale(out.strings.data), scale(out.strings.offsets);
}

}  // namespace

ParsedExamples parse_examples(const Spans& records, std::span<const FeatureKey> keys,
                              bool exhaustive) {
  ParsedExamples parsed;
  parsed.features.resize(keys.size());
  const bool sequences = exhaustive || std::ranges::any_of(keys, &FeatureKey::sequence);
  KeyFinder finder(keys);
  std::vector<Bytes> entries(keys.size());

  for (size_t row = 0; row < records.size(); ++row) {
    const auto report = [&](Problem problem, Bytes name, Kind found) {
      if (parsed.faults.empty() || parsed.faults.back().record != row)
        parsed.faults.push_back({row, problem, std::string(name), found});
    };
    size_t position = 0;
    const auto note = [&](Bytes name, Bytes entry, bool sequence) {
      const size_t column = finder.find(position++, name, sequence);
      if (column != KeyFinder::kAbsent) {  // The last entry of a name replaces earlier ones.
        const Bytes replaced = std::exchange(entries[column], entry);
        return !replaced.data() || examine_entry(replaced, sequence).sound;
      }
      if (!exhaustive) return true;
      const Verdict verdict = examine_entry(entry, sequence);
      if (verdict.sound && verdict.other != Kind::None)
        report(Problem::Unlisted, name, verdict.other);
      return verdict.sound;
    };
    if (!for_each_entry(records[row], sequences, note)) report(Problem::Malformed, {}, Kind::None);

    for (size_t column = 0; column < keys.size(); ++column) {
      const auto& [name, kind, sequence] = keys[column];
      FeatureValues& out = parsed.features[column];
      const Verdict verdict = read_entry(std::exchange(entries[column], {}), kind, sequence, out);
      if (!verdict.sound) report(Problem::Malformed, name, Kind::None);
      if (verdict.other != Kind::None) report(Problem::WrongKind, name, verdict.other);
      if (row == 0) reserve_like_first(out, records.size(), records.data.size());
    }
  }
  return parsed;
}

Survey survey_examples(const Spans& records) {
  using Name = std::pair<Bytes, bool>;
  Survey survey;
  std::map<Name, size_t> known;
  for (size_t row = 0; row < records.size(); ++row) {
    std::vector<Name> names;
    std::map<Name, Kind> kinds;
    const auto note = [&](Bytes name, Bytes entry, bool sequence) {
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
