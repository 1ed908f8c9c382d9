// The short way through Examples that fit no outline, since their features are empty, absent or in
// another order: C++ writers give each record its own. It looks each feature up by its name.
#pragma once

#include "outline.h"

namespace feedline {

class FeatureLookup {
 public:
  // Fits no record.
  FeatureLookup() = default;
  // The values of keys[i] go to out[i]. With `exhaustive`, no record with another feature fits.
  FeatureLookup(std::span<const FeatureKey> keys, std::span<FeatureValues> out, bool exhaustive);

  // Like `Outline::read`.
  size_t read(const Spans& records, size_t first);

 private:
  // A name, and three words that cover it unless it is long, so that most compare without a branch.
  struct Name {
    explicit Name(Bytes text);  // It reads eight bytes of a shorter one.
    bool is_long() const { return text.size() > sizeof words; }
    bool operator==(const Name& other) const;
    uint64_t hash() const;

    Bytes text;
    uint64_t words[3];
  };

  struct Feature {
    Name name;
    Kind kind;
    FeatureValues* out;
    std::array<Bytes, kRecordGroup> contents{};  // null where a record of the group has none
  };

  Feature*& slot(const Name& name);
  bool find_contents(Bytes map, size_t row);

  std::vector<Feature> features_;
  std::vector<Feature*> slots_;
  int shift_ = 0;  // from a hash to its first slot
  bool exhaustive_ = false;
};

}  // namespace feedline
