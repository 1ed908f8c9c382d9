// The quote-aware scan of CSV: where records and cells begin and end. Arrow converts the cells.
#pragma once

#include <optional>
#include <string>

#include "frames.h"

namespace feedline {

struct Dialect {
  char delimiter = ',';
  bool spaced = false;  // spaces after a delimiter belong to it
  bool quoted = true;   // false makes '"' an ordinary character
};

// Records ended by LF, CRLF or CR. Those of only delimiters and blanks are passed over.
// A record with a bad quote ends with its first line.
Frames scan_csv(Bytes data, const Scan& scan, const Dialect& dialect);

struct Cells {
  Packed text;             // column after column, without quotes
  Buffer<uint8_t> filled;  // Arrow's validity bitmap: an empty cell is null
  Buffer<int32_t> counts;  // the fields in each record, or -1 if its quotes are wrong
};

// The cells of the fields at `positions`; empty where a record is too short.
Cells split_csv(const Spans& records, const Dialect& dialect, Offsets positions);

// The fields of one record, or nothing if its quotes are wrong.
std::optional<std::vector<std::string>> split_record(Bytes record, const Dialect& dialect);

}  // namespace feedline
