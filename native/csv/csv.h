// The syntax of CSV: where records and fields begin and end, and how rows are written.
#pragma once

#include <optional>
#include <string>

#include "../common/frames.h"

namespace feedline {

struct Dialect {
  std::string delimiter = ",";  // not empty
  bool spaced = false;          // spaces after a delimiter belong to it
  std::optional<char> quote = '"';
  // Makes a following quote, delimiter, line end or escape plain. Elsewhere it is plain itself.
  std::optional<char> escape;
};

// Records ended by LF, CRLF or CR. Those of only delimiters and blanks are passed over.
// A record with a bad quote ends with its first line.
Frames scan_csv(Bytes data, const Scan& scan, const Dialect& dialect, bool portable = false);

// The number of fields in a record, or -1 if its quotes are wrong.
int64_t count_fields(Bytes record, const Dialect& dialect);

// The first `most` fields of a record, or nothing if its quotes are wrong.
std::optional<std::vector<std::string>> split_record(Bytes record, const Dialect& dialect,
                                                     size_t most);

enum class Style { Plain, Float, Text };  // A float gets ".0" if it has no point, and text quotes.

// Lines with commas. Column c of row r is cell `firsts[c] + r * strides[c]`, in `styles[c]`.
Packed join_csv(const Spans& cells, std::span<const bool> valid, size_t rows, Offsets firsts,
                Offsets strides, Offsets styles);

}  // namespace feedline
