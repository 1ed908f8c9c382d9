// The short way through Examples that differ from an earlier one only in their values, as most do
// in a file of fixed shapes. One masked comparison stands for parsing such a record.
#pragma once

#include <functional>

#include "example.h"

namespace feedline {

struct ModelEntry {
  Bytes name, content;
  Kind kind;
  FeatureValues* out;  // null for an unwanted feature
};

// The entries of a record that parsed without a fault. There are none unless it has each of the
// `wanted` features once, and only entries of the plain form.
std::vector<ModelEntry> model_entries(Bytes model, size_t wanted,
                                      const std::function<FeatureValues*(Bytes name)>& lookup);

class Stencil {
 public:
  // Fits no record.
  Stencil() = default;
  Stencil(Bytes model, std::span<const ModelEntry> entries);

  // Appends the values of the records from `first` on that fit, and returns their number. It stops
  // early, at as many as stay in the cache.
  size_t read(const Spans& records, size_t first) const;

 private:
  struct Hole {
    size_t offset, size;
    Kind kind;
    FeatureValues* out;
  };

  bool fits(Bytes record) const;
  static void append(const Hole& hole, const char* data, Offsets starts);

  Bytes model_;
  std::string mask_;  // the bits that must equal the model's
  std::vector<Hole> holes_;
};

}  // namespace feedline
