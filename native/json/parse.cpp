#include <charconv>
#include <cmath>
#include <cstdio>
#include <limits>
#include <stdexcept>

#include "lexer.h"

namespace feedline::json {
namespace {

// Any number, as Python's `float` reads it: too large a one is infinite, too small a one zero.
template <class Float>
NOINLINE Float rare_float(const Number& number) {
  if (Float value; any_float(number.text, '.', value)) return value;
  std::string plain(number.text);
  if (is_digit(plain.back())) {  // strtod's decimal point follows the locale, so do without one.
    plain.resize(std::min(plain.find_first_of("eE"), plain.size()));
    std::erase(plain, '.');
    plain += 'e';
    plain += std::to_string(number.exponent);
  }
  if constexpr (sizeof(Float) == 4) return std::strtof(plain.c_str(), nullptr);
  return static_cast<Float>(std::strtod(plain.c_str(), nullptr));
}

template <class Float>
Float to_float(const Number& number) {
  Float value;
  const bool easy = number.exact && number.digits < kExactInDouble && number.exponent <= 0 &&
                    number.exponent >= -kLargestPower;
  // Both numbers are exact, so the quotient is correctly rounded.
  if (easy && with_sign(int64_t(number.digits) / kPowers[-number.exponent], number.negative, value))
    return value;
  return rare_float<Float>(number);
}

// Whether `value`, the nearest double to an integer, is that integer.
bool is_exactly(double value, const Number& number) {
  if (std::abs(value) < kExactInDouble) return true;
  char digits[400];
  return Bytes(digits, std::snprintf(digits, sizeof digits, "%.0f", value)) == number.text;
}

size_t width_of(Type type) {
  switch (type) {
    case Type::Bool: return 1;
    case Type::Float32: return 4;
    case Type::Int:
    case Type::UInt:
    case Type::Float64: return 8;
    default: return 0;
  }
}

// Appends each value to its field's column. A key that a record lacks costs nothing there: the
// column is padded with missing values when its next value comes.
class Parser {
 public:
  explicit Parser(const Schema& schema)
      : schema_(schema),
        lexer_(schema.max_depth),
        columns_(schema.fields.size()),
        last_object_(schema.fields.size()) {
    for (size_t field = 0; field < columns_.size(); ++field)
      if (has_offsets(field)) columns_[field].offsets.push(0);
  }

  Parsed parse(const Spans& records) {
    std::vector<Fault> faults;
    reserve_rows(0, records.size());
    for (size_t row = 0; row < records.size(); ++row) {
      if (row == kRowsBeforeReserving) reserve_like_first_rows(records);
      const Bytes record = records[row];
      try {
        lexer_.start(record);
        if (type(0) == Type::Object && lexer_.peek() != '{')
          throw Stop{Problem::WrongType, lexer_.position()};
        value(0, row);
        lexer_.finish();
      } catch (const Stop& first) {
        // What looks like a value of the wrong type may not be a value at all.
        const Stop stop = first.problem < Problem::WrongType
                              ? first
                              : check_syntax(lexer_, record).value_or(first);
        faults.push_back({row, stop.problem, stop.field, size_t(stop.at - record.data())});
        truncate(0, row);
      }
    }
    complete(0, records.size());
    return {std::move(columns_), std::move(faults)};
  }

 private:
  static constexpr size_t kRowsBeforeReserving = 32;

  Type type(size_t field) const { return schema_.fields[field].type; }
  bool has_offsets(size_t field) const {
    return type(field) == Type::Text || type(field) == Type::Json || type(field) == Type::List;
  }

  // Outside lists, a column will have one value for each record.
  void reserve_rows(size_t field, size_t rows) {
    if (type(field) == Type::Object) {
      for (const size_t child : schema_.children[field].numbers) reserve_rows(child, rows);
      return;
    }
    Column& column = columns_[field];
    column.valid.reserve(rows);
    column.values.reserve(rows * width_of(type(field)));
    if (has_offsets(field)) column.offsets.reserve(rows + 1);
  }

  // Estimates the size of the strings, so that large buffers seldom move as they grow.
  void reserve_like_first_rows(const Spans& records) {
    const double done = records.starts[kRowsBeforeReserving] - records.starts[0];
    const double factor = 1.1 * (records.ends[records.size() - 1] - records.starts[0]) / done;
    if (!(done > 0 && factor > 1)) return;
    for (size_t field = 0; field < columns_.size(); ++field) {
      Buffer<uint8_t>& values = columns_[field].values;
      if (has_offsets(field)) values.reserve(size_t(values.size() * factor));
    }
  }

  // Reads the value at position `slot` of a field's column.
  void value(size_t field, size_t slot) {
    const Token token = lexer_.next();
    if (token == Token::Null) return lexer_.null();
    const char* const at = lexer_.position();
    const bool lenient = schema_.fields[field].lenient;
    const auto require = [&](bool fits) {
      if (!fits) throw Stop{Problem::WrongType, at, field};
    };
    if (type(field) == Type::Object) {
      require(token == Token::Object);
      return object(field, slot);
    }
    Column& column = columns_[field];
    if (column.valid.size() < slot) pad(field, slot);
    switch (type(field)) {
      case Type::List: {
        require(token == Token::List);
        const size_t items = schema_.children[field].numbers[0];
        size_t end = column.offsets[slot];
        lexer_.list([&] { value(items, end++); });
        column.offsets.push(end);
        break;
      }
      case Type::Text:
        if (token == Token::String) {
          append_text(column, string(field));
          break;
        }
        require(lenient && (token == Token::Number || token == Token::Bool));
        [[fallthrough]];
      case Type::Json:
        lexer_.skip<true>();
        append_text(column, {at, lexer_.position()});
        break;
      case Type::Bool:
        require(token == Token::Bool);
        column.values.push(lexer_.boolean());
        break;
      default:
        require(token == Token::Number || (lenient && token == Token::String));
        append_number(field, token == Token::Number ? lexer_.number() : quoted_number(field), at);
    }
    column.valid.push(true);
  }

  void object(size_t field, size_t slot) {
    const Schema::Children& children = schema_.children[field];
    const size_t serial = ++objects_;
    size_t next = 0;  // Keys nearly always come in the schema's order.
    lexer_.object([&] {
      const char* const at = lexer_.position();
      if (next == children.numbers.size() || children.quoted[next].empty() ||
          !lexer_.take(children.quoted[next])) {
        const auto found = children.by_key.find(string(field));
        if (found == children.by_key.end()) {
          if (!schema_.fields[field].lenient) throw Stop{Problem::UnknownKey, at, field};
          lexer_.colon();
          return lexer_.skip<false>();
        }
        next = found->second;
      }
      const size_t child = children.numbers[next++];
      if (std::exchange(last_object_[child], serial) == serial)
        throw Stop{Problem::RepeatedKey, at, child};
      lexer_.colon();
      value(child, slot);
    });
  }

  Bytes string(size_t field) {
    try {
      return lexer_.string();
    } catch (Stop& stop) {
      stop.field = field;
      throw;
    }
  }

  NOINLINE Number quoted_number(size_t field) {
    const char* const at = lexer_.position();
    Lexer inner(1);
    inner.start(string(field));
    try {
      const Number number = inner.number();
      if (inner.at_end()) return number;
    } catch (const Stop&) {
    }
    throw Stop{Problem::WrongType, at, field};
  }

  static void append_text(Column& column, Bytes text) {
    column.values.append(text.data(), text.size());
    column.offsets.push(column.values.size());
  }

  template <class T>
  static void append(Column& column, T value) {
    std::memcpy(column.values.extend(sizeof value), &value, sizeof value);
  }

  void append_number(size_t field, const Number& number, const char* at) {
    Column& column = columns_[field];
    const auto check_range = [&](bool too_large) {  // `Infinity` itself is a value.
      if (too_large && number.text.back() != 'y') throw Stop{Problem::OutOfRange, at, field};
    };
    if (type(field) == Type::Float32) {
      const float value = to_float<float>(number);
      check_range(std::isinf(value));
      return append(column, value);
    }
    if (type(field) != Type::Float64) return append(column, integer(field, number, at));
    const double value = to_float<double>(number);
    if (number.integer && !is_exactly(value, number)) throw Stop{Problem::Rounded, at, field};
    check_range(schema_.fields[field].bits == 16 && std::abs(value) >= 65520);
    append(column, value);
  }

  // The bits of an int64 or a uint64.
  uint64_t integer(size_t field, const Number& number, const char* at) const {
    const Field& wanted = schema_.fields[field];
    uint64_t size = number.digits;
    if (!number.integer || !number.exact) [[unlikely]] {
      const char* const end = number.text.data() + number.text.size();
      const auto [rest, error] = std::from_chars(number.text.data() + number.negative, end, size);
      // pandas writes 3.0 in a column of integers that has gaps.
      const bool zeros = Bytes(rest, end).find_first_not_of(".0") == Bytes::npos;
      if (!number.integer && !(wanted.lenient && zeros)) throw Stop{Problem::Fraction, at, field};
      if (error != std::errc{}) throw Stop{Problem::OutOfRange, at, field};
    }
    const bool is_signed = wanted.type == Type::Int;
    const uint64_t most = UINT64_MAX >> (64 - wanted.bits) >> is_signed;
    if (size > (!number.negative ? most : is_signed ? most + 1 : 0))
      throw Stop{Problem::OutOfRange, at, field};
    return number.negative ? 0 - size : size;
  }

  NOINLINE void pad(size_t field, size_t size) {
    Column& column = columns_[field];
    const size_t count = size - column.valid.size();
    if (has_offsets(field)) {
      column.offsets.fill(count, column.offsets[column.valid.size()]);
    } else if (type(field) == Type::Float64) {
      for (size_t i = 0; i < count; ++i) append(column, std::numeric_limits<double>::quiet_NaN());
    } else if (type(field) == Type::Float32) {
      for (size_t i = 0; i < count; ++i) append(column, std::numeric_limits<float>::quiet_NaN());
    } else {
      column.values.fill(count * width_of(type(field)), 0);
    }
    column.valid.fill(count, false);
  }

  // Drops what a bad record left in a field and its children.
  void truncate(size_t field, size_t size) {
    if (type(field) != Type::Object) {
      Column& column = columns_[field];
      size = std::min(size, column.valid.size());
      column.valid.truncate(size);
      if (has_offsets(field)) column.offsets.truncate(size + 1);
      size = has_offsets(field) ? column.offsets[size] : size * width_of(type(field));
      if (type(field) != Type::List) column.values.truncate(size);
    }
    for (const size_t child : schema_.children[field].numbers) truncate(child, size);
  }

  void complete(size_t field, size_t size) {
    if (type(field) != Type::Object) {
      Column& column = columns_[field];
      pad(field, size);
      column.missing = std::ranges::count(column.valid.view(), 0);
      if (type(field) == Type::List) size = column.offsets[size];
    }
    for (const size_t child : schema_.children[field].numbers) complete(child, size);
  }

  const Schema& schema_;
  Lexer lexer_;
  std::vector<Column> columns_;
  std::vector<size_t> last_object_;  // for each field, the latest object that had its key
  size_t objects_ = 0;
};

}  // namespace

Schema::Schema(std::vector<Field> given, size_t max_depth)
    : fields(std::move(given)), max_depth(max_depth), children(fields.size()) {
  const auto check = [](bool sound) {
    if (!sound) throw std::invalid_argument("the fields do not form a schema");
  };
  check(!fields.empty());
  for (size_t number = 1; number < fields.size(); ++number) {
    const Field& field = fields[number];
    check(field.parent < number && fields[field.parent].type >= Type::List);
    Children& siblings = children[field.parent];
    const char* const end = field.key.data() + field.key.size();
    const bool plain = find_special<true>(field.key.data(), end) == end;
    check(siblings.by_key.emplace(field.key, siblings.numbers.size()).second);
    siblings.numbers.push_back(number);
    siblings.quoted.push_back(plain ? '"' + field.key + '"' : "");
  }
  for (size_t number = 0; number < fields.size(); ++number) {
    const Field& field = fields[number];
    check(field.type != Type::List || children[number].numbers.size() == 1);
    check((field.type != Type::Int && field.type != Type::UInt) || field.bits - 1 < 64);
  }
}

Parsed parse(const Spans& records, const Schema& schema) { return Parser(schema).parse(records); }

}  // namespace feedline::json
