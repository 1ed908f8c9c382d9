// The short way through Examples that have an earlier one's features in its order, with values of
// any size. It finds the values of some records, and then appends them a feature at a time.
#pragma once

#include <array>

#include "example_stencil.h"

namespace feedline {

class Outline {
 public:
  // Fits no record.
  Outline() = default;
  // Like a stencil, from the plain entries of a record.
  explicit Outline(std::span<const ModelEntry> model);

  // Appends the values of the records from `first` on that fit, and returns their number. It stops
  // early, at as many as stay in the cache.
  size_t read(const Spans& records, size_t first);

 private:
  static constexpr size_t kGroup = 32, kHead = 16;
  using Head = std::array<uint64_t, kHead / 8>;

  struct Entry {
    Head head, mask;  // its first bytes up to the name's end, but for its length
    Bytes name;
    Kind kind;
    FeatureValues* out;
    std::array<Bytes, kGroup> contents;  // in the records of the current group
  };

  bool find_contents(Bytes record, size_t row);
  static void append(Kind kind, std::span<const Bytes> contents, FeatureValues& out);

  std::vector<Entry> entries_;
};

}  // namespace feedline
