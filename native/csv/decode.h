// CSV records to columns and stacked rows, in one pass over the text.
#pragma once

#include "csv.h"

namespace feedline {

// The kernel leaves every cell of type `Other` to its caller.
enum class CellType { Text, Integer, Boolean, Float32, Float64, Other };

// How the cells of a column are read.
struct CellRule {
  CellType type;
  bool inferred;      // a leading zero, or an integer that a float may round, is left to the caller
  int64_t low, high;  // the range of an integer
  char point;
  std::vector<std::string> markers;  // cells that are missing, besides the empty one
  std::string fill;                  // what a missing cell holds, as the output stores it
  bool has_default;                  // `fill` counts as a value
};

// An array that the kernel fills, row after row, from the next `width` of the plan's columns.
struct Output {
  size_t width;
  size_t item_size;  // 0 for text
  bool floating;
};

struct DecodePlan {
  Dialect dialect;
  size_t fields;  // in a sound record
  std::vector<CellRule> rules;
  std::vector<Output> outputs;
  Offsets positions, rule_numbers;  // of each column: its field in a record, and its rule
};

struct Values {
  Buffer<uint8_t> data;
  Buffer<int64_t> offsets;  // for text
  Buffer<uint8_t> valid;    // for each cell; may be empty if none is missing
  bool ascii = true;
};

struct Decoded {
  std::vector<Values> outputs;
  // The records with another number of fields than planned, and that number: -1 for a bad quote.
  // The cells of a short one are missing.
  Buffer<int64_t> uneven_rows, uneven_counts;
  // The cells that the kernel left to its caller. They hold zero.
  Buffer<int64_t> odd_rows, odd_columns;
  Packed odd_cells;
  // The records of several lines that would each have the planned fields if quotes were plain.
  Buffer<int64_t> merged_rows;
};

Decoded decode_csv(const Spans& records, const DecodePlan& plan, bool portable = false);

// What type inference counts. Only the plainest integers and decimals count as such. A word is
// surely no number, boolean or sum of money.
enum Look { kMissing, kInteger, kDecimal, kWord, kUnclear, kLooks };

// For rows of `width` cells, how many of each column have each look, column after column.
Buffer<int64_t> count_looks(const Spans& cells, size_t width, char point,
                            const std::vector<std::string>& markers);

}  // namespace feedline
