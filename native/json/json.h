// JSON records to columns, in one pass. Arrow's reader cannot keep a field as JSON text, read NaN,
// or go on after a bad record.
#pragma once

#include <array>
#include <deque>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "../common/frames.h"

namespace feedline::json {

enum class Token { Null, Bool, Number, String, List, Object };

enum class Type { Bool, Int, UInt, Float32, Float64, Text, Json, List, Object };

enum class Problem {
  // The record is not JSON.
  NoValue,
  NoKey,
  NoColon,
  NoComma,
  OpenString,
  Control,
  BadEscape,
  ExtraText,
  NotUtf8,
  TooDeep,
  // A value does not fit its field.
  WrongType,
  Fraction,
  OutOfRange,
  Rounded,
  LoneSurrogate,
  RepeatedKey,
  UnknownKey,
};

// A node of a schema. Fields are numbered in one list, the record itself first and each field
// after its parent. The one child of a list describes its items.
struct Field {
  size_t parent;
  std::string key;
  Type type;
  size_t bits;  // of an integer type
  // The user chose the type, so text may be written as a number and a number as text.
  // On an object: keys that are not among its children are passed over.
  bool lenient;
};

class Schema {
 public:
  Schema(std::vector<Field> fields, size_t max_depth);
  Schema(const Schema&) = delete;  // `by_key` points into `fields`.

  struct Children {
    std::vector<size_t> numbers;
    std::vector<std::string> quoted;           // each key in quotes, if it needs no escapes
    std::unordered_map<Bytes, size_t> by_key;  // positions in `numbers`
  };

  const std::vector<Field> fields;
  const size_t max_depth;
  std::vector<Children> children;
};

// A field's values: one for each record or, under a list, for each of the nearest list's items.
struct Column {
  Buffer<uint8_t> values;   // numbers (integers of any type take 8 bytes), or the bytes of strings
  Buffer<int64_t> offsets;  // of strings and lists
  Buffer<uint8_t> valid;
  size_t missing = 0;
};

struct Fault {
  size_t record;
  Problem problem;
  size_t field;
  size_t offset;  // in the record, of the value or key at fault
};

struct Parsed {
  std::vector<Column> columns;  // by field number
  std::vector<Fault> faults;    // All values of these records are missing.
};

Parsed parse(const Spans& records, const Schema& schema);

// What was found at one place in a sample of records.
struct Tally {
  size_t parent = 0;
  std::optional<std::string> key;  // none for a list's items
  std::array<size_t, 6> counts{};  // by Token
  Token first = Token::Null;       // the first that was not null
  bool fractions = false;          // some number was not written as an integer
  bool large = false;              // some number's digits came to 2^53 or more
};

struct SurveyScope {
  std::optional<std::set<std::string, std::less<>>> keys;  // the records' keys to look at, or all
  std::optional<std::set<std::string>> opaque;  // paths such as "a/b" not to enter; or every key
  size_t max_depth, max_keys;                   // The survey stops at one key over the limit.
};

// The places in order of appearance, the record itself first. Only sound objects count.
std::deque<Tally> survey(const Spans& records, const SurveyScope& scope);

// Objects that may span lines: the items of an array whose opening bracket has been passed, or
// objects that simply follow each other. A scan may also start at any record.
Frames scan_objects(Bytes data, const Scan& scan, bool in_array);

// Each string as JSON text.
Packed quote(const Spans& strings);

}  // namespace feedline::json
