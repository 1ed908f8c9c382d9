#include "stencil.h"

#include <unordered_set>

#include "wire.h"

namespace feedline {
namespace {

constexpr size_t kCachedBytes = 24 << 10;

void copy_each(void* to, const char* from, Offsets starts, size_t size) {
  with_size(size, [=](auto size) {
    char* out = static_cast<char*>(to);
    for (const int64_t start : starts)
      copy_bytes(std::exchange(out, out + size), from + start, size);
  });
}

}  // namespace

std::vector<ModelEntry> model_entries(Bytes model, size_t wanted,
                                      const std::function<FeatureValues*(Bytes name)>& lookup) {
  std::vector<ModelEntry> entries;
  std::unordered_set<Bytes> names;
  size_t found = 0;
  const bool plain = for_each_entry(model, true, [&](Bytes bytes, bool sequence) {
    const PlainEntry entry(bytes);
    if (sequence || entry.kind == Kind::None || !names.insert(entry.name).second) return false;
    entries.push_back({entry.name, entry.content, entry.kind, lookup(entry.name)});
    found += entries.back().out != nullptr;
    return true;
  });
  if (!plain || !wanted || found != wanted) entries.clear();
  return entries;
}

Stencil::Stencil(Bytes model, std::span<const ModelEntry> entries) {
  if (entries.empty()) return;
  model_ = model;
  mask_.assign(model.size(), '\xff');
  for (const auto& [name, content, kind, out] : entries) {
    const size_t offset = content.data() - model.data(), size = content.size();
    if (out) holes_.push_back({offset, size, kind, out});
    // The top bits of integers' bytes say how many there are, and that each is complete.
    mask_.replace(offset, size, size, out && kind == Kind::Int64 ? '\x80' : '\0');
  }
}

inline bool Stencil::fits(Bytes record) const {
  const size_t size = model_.size();  // With an entry in it, this is over 8.
  if (record.size() != size) return false;
  const auto difference = [&](size_t at) {
    return (load<uint64_t>(&record[at]) ^ load<uint64_t>(&model_[at])) & load<uint64_t>(&mask_[at]);
  };
  uint64_t differs = difference(size - 8);
  for (size_t word = 0; word < size / 8; ++word) differs |= difference(8 * word);
  return !differs;
}

size_t Stencil::read(const Spans& records, size_t first) const {
  if (model_.empty() || !fits(records[first])) return 0;
  const size_t most = std::min(records.size() - first, 16 + kCachedBytes / model_.size());
  size_t count = 1;
  while (count < most && fits(records[first + count])) ++count;
  for (const Hole& hole : holes_)
    append(hole, records.data.data() + hole.offset, records.starts.subspan(first, count));
  return count;
}

void Stencil::append(const Hole& hole, const char* data, Offsets starts) {
  FeatureValues& out = *hole.out;
  const size_t rows = starts.size(), size = hole.size;
  size_t values = 1;
  if (hole.kind == Kind::Float) {
    values = size / sizeof(float);
    copy_each(out.floats.extend(rows * values), data, starts, size);
  } else if (hole.kind == Kind::Bytes) {
    int64_t end = out.strings.data.size();
    for (int64_t& offset : std::span(out.strings.offsets.extend(rows), rows)) offset = end += size;
    copy_each(out.strings.data.extend(rows * size), data, starts, size);
  } else {
    const size_t before = out.integers.size();
    for (const int64_t start : starts) read_integers({data + start, size}, out);
    values = (out.integers.size() - before) / rows;
  }
  out.counts.fill(rows, static_cast<int32_t>(values));
}

}  // namespace feedline
