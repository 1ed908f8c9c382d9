// The short way through Examples that have an earlier one's features in its order, with values of
// any size. It finds the values of some records, and then appends them a feature at a time.
#pragma once

#include <array>

#include "stencil.h"
#include "wire.h"

namespace feedline {

constexpr size_t kRecordGroup = 32;  // as many as stay in the cache
constexpr size_t kSlack = 16;

// Counts the records of a group that are one map of features, for which fits(map, row in the group)
// holds. That may read `kSlack` bytes past the map.
template <class Fits>
size_t count_fitting(const Spans& records, size_t first, Fits fits) {
  const size_t most = std::min(records.size() - first, kRecordGroup);
  for (size_t row = 0; row < most; ++row) {
    const Bytes record = records[first + row];
    const size_t after = records.data.data() + records.data.size() - record.data() - record.size();
    Reader reader(record);
    if (after < kSlack || reader.varint(1) != tag(1)) return row;
    const Bytes map = reader.delimited();
    if (!reader.ok() || !reader.done() || !fits(map, row)) return row;
  }
  return most;
}

// Appends one feature of some records, from the checked contents of its plain entries.
void append_contents(Kind kind, std::span<const Bytes> contents, FeatureValues& out);

class Outline {
 public:
  // Fits no record.
  Outline() = default;
  // Like a stencil, from the plain entries of a record.
  explicit Outline(std::span<const ModelEntry> model);

  // Appends the values of the records from `first` on that fit, and returns their number. It stops
  // early, at the end of a group.
  size_t read(const Spans& records, size_t first);

 private:
  static constexpr size_t kHead = kSlack;
  using Head = std::array<uint64_t, kHead / 8>;

  struct Entry {
    Head head, mask;  // its first bytes up to the name's end, but for its length
    Bytes name;
    Kind kind;
    FeatureValues* out;
    std::array<Bytes, kRecordGroup> contents;  // in the records of the current group
  };

  bool find_contents(Bytes map, size_t row);

  std::vector<Entry> entries_;
};

}  // namespace feedline
