// tf.train.Example and SequenceExample, a column at a time. Reading follows protobuf's rules.
#pragma once

#include <string>
#include <vector>

#include "../common/buffer.h"

namespace feedline {

// The values are the field numbers in a Feature.
enum class Kind { None = 0, Bytes = 1, Float = 2, Int64 = 3 };

struct FeatureKey {
  std::string name;
  Kind kind;
  bool sequence;  // one of a SequenceExample's feature lists
};

struct FeatureValues {
  Buffer<float> floats;
  Buffer<int64_t> integers;
  Packed strings;
  Buffer<int32_t> counts;  // values in each record, or each step of a sequence; -1 for no list
  Buffer<int32_t> steps;   // sequences only: steps in each record; -1 where it is absent
  bool uniform = true;     // all counts are equal
};

enum class Problem { Malformed, WrongKind, Unlisted };

struct ExampleFault {
  size_t record;
  Problem problem;
  std::string name;
  Kind found;
};

struct ParsedExamples {
  std::vector<FeatureValues> features;  // a faulty record still has its entry in each
  std::vector<ExampleFault> faults;
};

// With `exhaustive`, a feature that holds values and is not among `keys` is a fault.
ParsedExamples parse_examples(const Spans& records, std::span<const FeatureKey> keys,
                              bool exhaustive);

struct Survey {
  std::vector<FeatureKey> keys;  // in order of appearance, with the first kind that each shows
  size_t malformed = 0;          // records that were passed over
};

Survey survey_examples(const Spans& records);

struct FeatureColumn {
  FeatureKey key;
  Bytes values;  // float32, int64 or string data
  Offsets string_offsets;
  Offsets lists;  // the values of each record, or of each step of a sequence
  Offsets steps;  // sequences only: the lists of each record
  Bytes present;  // a flag for each record; empty if all have the feature
};

// One message a row, back to back, each `framed` as a TFRecord or bare.
Packed encode_examples(std::span<const FeatureColumn> columns, size_t rows, bool framed);

}  // namespace feedline
