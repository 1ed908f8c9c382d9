#include "outline.h"

#include "../common/short_strings.h"

namespace feedline {

Outline::Outline(std::span<const ModelEntry> model) {
  entries_.reserve(model.size());
  for (const auto& [name, content, kind, out] : model) {
    std::string head{char(tag(1)), 0, char(tag(1)), char(name.size())};
    head += name;
    std::string mask(head.size(), '\xff');
    mask[1] = '\x80';
    for (std::string* bytes : {&head, &mask}) bytes->resize(kHead);
    entries_.push_back({load<Head>(head.data()), load<Head>(mask.data()), name, kind, out, {}});
  }
}

bool Outline::find_contents(Bytes map, size_t row) {
  const char *at = map.data(), *const end = at + map.size();
  for (Entry& entry : entries_) {
    const auto head = load<Head>(at);
    const size_t length = 2 + static_cast<uint8_t>(at[1]);
    const size_t before = kBeforeName + entry.name.size() + kAfterName;
    const uint64_t differs =
        ((head[0] ^ entry.head[0]) & entry.mask[0]) | ((head[1] ^ entry.head[1]) & entry.mask[1]);
    if (differs || length < before || length > size_t(end - at)) return false;
    const Bytes name(at + kBeforeName, entry.name.size()), content(at + before, length - before);
    if (name.size() > kHead - kBeforeName && name != entry.name) return false;
    if (load<uint64_t>(content.data() - 8) >> 16 != plain_headers(entry.kind, content.size()))
      return false;
    if (entry.kind == Kind::Float && content.size() % sizeof(float)) return false;
    if (entry.kind == Kind::Int64 && !are_integers(content)) return false;
    entry.contents[row] = content;
    at += length;
  }
  return at == end;
}

size_t Outline::read(const Spans& records, size_t first) {
  if (entries_.empty()) return 0;
  const size_t count =
      count_fitting(records, first, [&](Bytes map, size_t row) { return find_contents(map, row); });
  if (!count) return 0;
  for (const Entry& entry : entries_)
    if (entry.out) append_contents(entry.kind, std::span(entry.contents).first(count), *entry.out);
  return count;
}

void append_contents(Kind kind, std::span<const Bytes> contents, FeatureValues& out) {
  int32_t* count = out.counts.extend(contents.size());
  size_t total = 0;
  for (const Bytes content : contents) total += content.size();
  if (kind == Kind::Bytes) {
    std::fill_n(count, contents.size(), 1);
    int64_t size = out.strings.data.size(), *end = out.strings.offsets.extend(contents.size());
    uint8_t* const data = out.strings.data.extend(total) - size;
    for (const Bytes content : contents) {
      copy_string(data + size, content.data(), content.size());
      *end++ = size += content.size();
    }
  } else if (kind == Kind::Float) {
    float* values = out.floats.extend(total / sizeof(float));
    for (const Bytes content : contents) {
      copy_bytes(values, content.data(), content.size());
      *count = static_cast<int32_t>(content.size() / sizeof(float));
      values += *count++;
    }
  } else {
    for (const Bytes content : contents) {
      const size_t before = out.integers.size();
      read_integers(content, out);
      *count++ = static_cast<int32_t>(out.integers.size() - before);
    }
  }
}

}  // namespace feedline
