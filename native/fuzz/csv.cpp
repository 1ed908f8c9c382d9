// Checks the vector, portable and byte-by-byte ways of reading CSV against each other, and numbers
// against the C library's. The first byte chooses the dialect.
#include "../common/decimals.h"
#include "../csv/decode.h"
#include "../csv/fields.h"
#include "check.h"

using namespace feedline;

namespace {

constexpr size_t kFields = 3;

template <class T>
bool same(const Buffer<T>& a, const Buffer<T>& b) {
  return std::ranges::equal(a.view(), b.view());
}

bool same(const Frames& a, const Frames& b) {
  return same(a.starts, b.starts) && same(a.ends, b.ends) && a.damaged == b.damaged &&
         a.consumed == b.consumed && a.lines == b.lines;
}

// Each record must end where the walk through its fields does.
void check_frames(Bytes data, const Frames& frames, const Dialect& dialect) {
  for (size_t row = 0; row < frames.size(); ++row) {
    if (std::ranges::any_of(frames.damaged, [&](auto& d) { return d.first == row; })) continue;
    Ending end = field_end(data, frames.starts[row], dialect, true);
    while (!end.damage && end.at < data.size() && !is_line_end(data[end.at]))
      end = field_end(data, end.at + dialect.delimiter.size(), dialect, true);
    check(!end.damage && int64_t(end.at) == frames.ends[row]);
  }
}

template <class T>
T cell_at(const Values& values, size_t cell) {
  return load<T>(&values.data[cell * sizeof(T)]);
}

template <class T>
bool same_bits(T a, T b) {
  return std::memcmp(&a, &b, sizeof a) == 0 || (a != a && b != b);
}

// The outputs are all fields as text, as float32, as float64 and as int64, and then some odd ones.
void check_cells(const Spans& records, const Dialect& dialect, const Decoded& decoded) {
  const auto is_odd = [&](size_t row, size_t column) {
    for (size_t i = 0; i < decoded.odd_rows.size(); ++i)
      if (size_t(decoded.odd_rows[i]) == row && size_t(decoded.odd_columns[i]) == column)
        return true;
    return false;
  };
  const Values& text = decoded.outputs[0];
  const Bytes bytes{reinterpret_cast<const char*>(text.data.view().data()), text.data.size()};
  const Spans cells = Spans::packed(bytes, text.offsets.view());
  size_t uneven = 0;
  for (size_t row = 0; row < records.size(); ++row) {
    const int64_t count = count_fields(records[row], dialect);
    if (count != kFields) {
      check(uneven < decoded.uneven_rows.size() && size_t(decoded.uneven_rows[uneven]) == row);
      check(decoded.uneven_counts[uneven++] == count);
      continue;
    }
    const auto fields = *split_record(records[row], dialect, kFields);
    for (size_t slot = 0; slot < kFields; ++slot) {
      const size_t cell = row * kFields + slot;
      const char* const field = fields[slot].c_str();
      check(cells[cell] == fields[slot]);
      check((!text.valid.size() || text.valid[cell]) == !fields[slot].empty());
      if (!is_odd(row, kFields + slot))
        check(same_bits(cell_at<float>(decoded.outputs[1], cell), std::strtof(field, nullptr)));
      char* end;
      const double expected = std::strtod(field, &end);
      if (!is_odd(row, 2 * kFields + slot)) {
        check(same_bits(cell_at<double>(decoded.outputs[2], cell), expected));
        check(Bytes(fields[slot]).find_first_not_of(" \t\n\v\f\r", end - field) == Bytes::npos);
      }
      const int64_t integer = std::strtoll(field, &end, 10);
      if (!is_odd(row, 3 * kFields + slot)) {
        check(cell_at<int64_t>(decoded.outputs[3], cell) == integer);
        check(Bytes(fields[slot]).find_first_not_of(" \t\n\v\f\r", end - field) == Bytes::npos);
      }
    }
  }
  check(uneven == decoded.uneven_rows.size());
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  const Input input(bytes, size);
  const char* const delimiters[] = {",", "::", "\t", " "};
  Dialect dialect{delimiters[input.flags >> 2 & 3], (input.flags & 16) != 0, {}, {}};
  if (!(input.flags & 32)) dialect.quote = '"';
  if (input.flags & 64) dialect.escape = '\\';

  const Frames frames = scan_both_ways(
      input, [&](Bytes data, const Scan& scan) { return scan_csv(data, scan, dialect); });
  check(same(frames, scan_csv(input.data, input.scan(true), dialect, true)));
  check_frames(input.data, frames, dialect);

  const auto rule = [](CellType type, size_t size) {
    return CellRule{type, false, INT64_MIN, INT64_MAX, '.', {}, std::string(size, 0), false};
  };
  const int64_t positions[] = {0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 2, 0, 1, 0, 2};
  const int64_t rules[] = {0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 5, 6, 7, 8};
  const DecodePlan plan{dialect,
                        kFields,
                        {rule(CellType::Text, 0),
                         rule(CellType::Float32, 4),
                         rule(CellType::Float64, 8),
                         rule(CellType::Integer, 8),
                         {CellType::Text, false, 0, 0, '.', {"NA", "1"}, "none", true},
                         {CellType::Integer, true, -128, 127, '.', {"", "NA"}, "x", true},
                         {CellType::Float64, true, 0, 0, ',', {"-"}, "fill", false},
                         rule(CellType::Boolean, 4),
                         rule(CellType::Other, 2)},
                        {{3, 0, false},
                         {3, 4, true},
                         {3, 8, true},
                         {3, 8, false},
                         {1, 0, false},
                         {1, 1, false},
                         {2, 4, true},
                         {1, 2, false}},
                        positions,
                        rules};
  const Spans records{input.data, frames.starts.view(), frames.ends.view()};
  const Decoded vector = decode_csv(records, plan), portable = decode_csv(records, plan, true);
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    const Values &a = vector.outputs[i], &b = portable.outputs[i];
    check(same(a.data, b.data) && same(a.offsets, b.offsets) && same(a.valid, b.valid));
  }
  check(same(vector.odd_rows, portable.odd_rows) && same(vector.odd_columns, portable.odd_columns));
  check_cells(records, dialect, vector);
  count_looks(records, 1, '.', {""});
  return 0;
}
