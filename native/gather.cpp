#include "gather.h"

#include <stdexcept>

namespace feedline {
namespace {

void require(bool condition) {
  if (!condition) throw std::out_of_range("the index or the parts do not fit the lengths");
}

}  // namespace

Gather::Gather(Offsets index, Offsets lengths) : lengths_(lengths) {
  std::vector<uint64_t> starts{0};
  for (const int64_t length : lengths) starts.push_back(starts.back() + length);
  require(starts.back() <= UINT32_MAX);
  Place* place = places_.extend(index.size());
  for (const uint64_t row : index) {
    require(row < starts.back());
    uint32_t part = 0;  // Parts are few, and counting has no branch to mispredict.
    for (size_t i = 1; i < lengths.size(); ++i) part += row >= starts[i];
    *place++ = {part, static_cast<uint32_t>(row - starts[part])};
  }
}

template <size_t N>
void Gather::copy_rows(std::span<const ColumnPart> parts, size_t row_size, uint8_t* out) const {
  const size_t size = N ? N : row_size;
  for (const auto [part, row] : places_.view()) {
    copy_bytes(out, parts[part].data.data() + row * size, size);
    out += size;
  }
}

Buffer<uint8_t> Gather::fixed(std::span<const ColumnPart> parts, size_t row_size) const {
  require(parts.size() == lengths_.size());
  for (size_t i = 0; i < parts.size(); ++i) require(parts[i].data.size() == lengths_[i] * row_size);
  Buffer<uint8_t> rows;
  uint8_t* const out = rows.extend(places_.size() * row_size);
  switch (row_size) {
    case 1: copy_rows<1>(parts, row_size, out); break;
    case 4: copy_rows<4>(parts, row_size, out); break;
    case 8: copy_rows<8>(parts, row_size, out); break;
    default: copy_rows<0>(parts, row_size, out);
  }
  return rows;
}

Packed Gather::strings(std::span<const ColumnPart> parts) const {
  require(parts.size() == lengths_.size());
  for (size_t i = 0; i < parts.size(); ++i)
    require(parts[i].offsets.size() == size_t(lengths_[i]) + 1);
  // Two passes whose loads do not depend on each other, so that cache misses overlap.
  Packed packed;
  Buffer<const char*> sources;
  const size_t count = places_.size();
  const char** const from = sources.extend(count);
  int64_t* const offsets = packed.offsets.extend(count) - 1;
  int64_t size = 0;
  for (size_t i = 0; i < count; ++i) {
    const auto [part, row] = places_[i];
    const auto& [data, bounds] = parts[part];
    from[i] = data.data() + bounds[row];
    offsets[i + 1] = size += bounds[row + 1] - bounds[row];
  }
  uint8_t* const out = packed.data.extend(size);
  for (size_t i = 0; i < count; ++i)
    copy_bytes(out + offsets[i], from[i], offsets[i + 1] - offsets[i]);
  return packed;
}

}  // namespace feedline
