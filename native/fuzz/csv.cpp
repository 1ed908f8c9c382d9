#include "../csv.h"

#include "../decimals.h"
#include "check.h"

using namespace feedline;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  const Input input(bytes, size);
  const Dialect dialect{",;\t "[input.flags >> 2 & 3], (input.flags & 16) != 0,
                        (input.flags & 32) == 0};
  const Frames frames = scan_both_ways(
      input, [&](Bytes data, const Scan& scan) { return scan_csv(data, scan, dialect); });

  const Spans records{input.data, frames.starts.view(), frames.ends.view()};
  const int64_t positions[] = {2, 0};
  const Cells cells = split_csv(records, dialect, positions);
  const Bytes text{reinterpret_cast<const char*>(cells.text.data.view().data()),
                   cells.text.data.size()};
  for (size_t row = 0; row < records.size(); ++row) {
    const auto fields = split_record(records[row], dialect);
    const bool damaged =
        std::ranges::any_of(frames.damaged, [&](auto& d) { return d.first == row; });
    check(damaged || fields);
    check(cells.counts[row] == (fields ? static_cast<int32_t>(fields->size()) : -1));
    if (fields)
      check(Spans::packed(text, cells.text.offsets.view())[records.size() + row] ==
            fields->front());
  }
  for (size_t i = 0; i < cells.text.size(); ++i) {
    const Spans cell = Spans::packed(text, cells.text.offsets.view().subspan(i, 2));
    if (const auto value = parse_decimals<float>(cell, 0))
      check((*value)[0] == std::strtof(std::string(cell[0]).c_str(), nullptr));
  }
  return 0;
}
