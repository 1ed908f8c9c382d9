#include "lookup.h"

namespace feedline {
namespace {

constexpr size_t kHeader = 2;  // a tag and a length, which is all of an empty feature
constexpr size_t kLongestVarint = 10;

// Whether a feature, with its header, is one list of whole values of this kind. Kinds come in any
// order, so it does not branch on them.
bool is_plain(Bytes feature, Kind kind) {
  if (feature.size() < kAfterName) return false;
  const size_t size = feature.size() - kAfterName;
  const size_t of_floats = size * (kind == Kind::Float), of_integers = size * (kind == Kind::Int64);
  if (load<uint64_t>(feature.data()) << 16 >> 16 != plain_headers(kind, size)) return false;
  if (kind == Kind::None || of_floats % sizeof(float)) return false;
  if (of_integers > kLongestVarint) return are_integers(feature.substr(kAfterName));
  return (kind != Kind::Int64) | (static_cast<uint8_t>(feature.back()) < 0x80);
}

// Like `append_contents`, where a null one stands for no list.
void append_any(Kind kind, std::span<const Bytes> contents, FeatureValues& out) {
  for (auto at = contents.begin(); at != contents.end();) {
    const auto gap = std::find_if(at, contents.end(), [](Bytes bytes) { return !bytes.data(); });
    if (gap != at) append_contents(kind, {at, gap}, out);
    at = std::find_if(gap, contents.end(), [](Bytes bytes) { return bytes.data(); });
    out.counts.fill(at - gap, -1);
  }
}

}  // namespace

inline FeatureLookup::Name::Name(Bytes name) : text(name) {
  const size_t covered = std::min<size_t>(name.size(), 8), last = name.size() - covered;
  const uint64_t mask = (uint64_t{1} << 4 * covered << 4 * covered) - 1;
  for (size_t i = 0; i < 3; ++i) words[i] = load<uint64_t>(name.data() + last * i / 2) & mask;
}

inline bool FeatureLookup::Name::operator==(const Name& other) const {
  uint64_t differs = text.size() ^ other.text.size();
  for (size_t i = 0; i < 3; ++i) differs |= words[i] ^ other.words[i];
  return !differs && (!is_long() || text == other.text);
}

inline uint64_t FeatureLookup::Name::hash() const {
  const uint64_t head = is_long() ? std::hash<Bytes>{}(text) : words[0];
  return head * 0x9e3779b97f4a7c15 + words[1] * 0xd6e8feb86659fd93 +
         (words[2] + text.size()) * 0xbf58476d1ce4e5b9;
}

// The slot that holds the feature, or the free one where it belongs.
inline FeatureLookup::Feature*& FeatureLookup::slot(const Name& name) {
  size_t at = name.hash() >> shift_;
  while (slots_[at] && slots_[at]->name != name) at = (at + 1) & (slots_.size() - 1);
  return slots_[at];
}

FeatureLookup::FeatureLookup(std::span<const FeatureKey> keys, std::span<FeatureValues> out,
                             bool exhaustive)
    : exhaustive_(exhaustive) {
  if (std::ranges::any_of(keys, &FeatureKey::sequence)) return;
  slots_.resize(std::bit_ceil(16 * keys.size() + 2));
  shift_ = std::countl_zero(uint64_t{slots_.size() - 1});
  features_.reserve(keys.size());
  for (size_t i = 0; i < keys.size(); ++i) {
    const std::string padded = keys[i].name + std::string(8, '\0');
    Name name(Bytes(padded.data(), keys[i].name.size()));
    name.text = keys[i].name;
    slot(name) = &features_.emplace_back(Feature{name, keys[i].kind, &out[i]});
  }
}

bool FeatureLookup::find_contents(Bytes map, size_t row) {
  for (const char *at = map.data(), *const end = at + map.size(); at != end;) {
    const auto head = load<uint32_t>(at);
    const size_t length = kHeader + (head >> 8 & 0xff), named = kBeforeName + (head >> 24);
    if ((head & 0xff80ff) != (tag(1) | tag(1) << 16)) return false;
    if (length < named + kHeader || length > size_t(end - at)) return false;
    const Bytes name(at + kBeforeName, at + named), value(at + named, at + length);
    at += length;
    if (load<uint16_t>(value.data()) != (tag(2) | (value.size() - kHeader) << 8)) return false;
    Feature* const feature = slot(Name(name));
    if (!feature) {
      if (exhaustive_) return false;
    } else if (feature->contents[row].data()) {
      return false;  // The last entry of a name replaces the others.
    } else if (value.size() > kHeader) {
      if (!is_plain(value, feature->kind)) return false;
      feature->contents[row] = Bytes(value.data() + kAfterName, at);
    }
  }
  return true;
}

size_t FeatureLookup::read(const Spans& records, size_t first) {
  if (features_.empty()) return 0;
  const size_t count =
      count_fitting(records, first, [&](Bytes map, size_t row) { return find_contents(map, row); });
  for (Feature& feature : features_) {
    append_any(feature.kind, std::span(feature.contents).first(count), *feature.out);
    std::fill_n(feature.contents.begin(), std::min(count + 1, kRecordGroup), Bytes());
  }
  return count;
}

}  // namespace feedline
