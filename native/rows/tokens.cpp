#include "tokens.h"

#include <stdexcept>
#include <type_traits>

#include "../common/simd.h"

namespace feedline {
namespace {

constexpr size_t kRunsAhead = 2, kBytesAhead = 2048, kCacheLine = 64;

template <class Id>
int64_t copy_runs(Bytes ids, Offsets starts, Offsets lengths, Offsets places, int32_t* out) {
  int64_t first_bad = -1;
  for (size_t run = 0; run < starts.size(); ++run) {
    if (const size_t next = run + kRunsAhead; next < starts.size()) {  // Runs lie far apart.
      const size_t size = std::min<size_t>(lengths[next] * sizeof(Id), kBytesAhead);
      for (size_t byte = 0; byte < size; byte += kCacheLine)
        PREFETCH(ids.data() + starts[next] * sizeof(Id) + byte);
    }
    const char* __restrict from = ids.data() + starts[run] * sizeof(Id);
    int32_t* __restrict to = out + places[run];
    Id bits = 0;
    for (size_t i = 0, count = lengths[run]; i < count; ++i) {
      const Id id = load<Id>(from + i * sizeof(Id));
      to[i] = static_cast<int32_t>(id);
      bits |= id;
    }
    if (static_cast<uint64_t>(bits) >> 31 && first_bad < 0) first_bad = run;
  }
  return first_bad;
}

bool within(int64_t start, int64_t length, size_t size) {
  return start >= 0 && length >= 0 && uint64_t(start) + uint64_t(length) <= size;
}

}  // namespace

int64_t copy_ids(Bytes ids, size_t width, bool is_signed, Offsets starts, Offsets lengths,
                 Offsets places, std::span<int32_t> out) {
  const auto copy = [&]<class Signed>() {
    bool sound = lengths.size() == starts.size() && places.size() == starts.size();
    for (size_t run = 0; sound && run < starts.size(); ++run)
      sound = within(starts[run], lengths[run], ids.size() / width) &&
              within(places[run], lengths[run], out.size());
    if (!sound) throw std::out_of_range("a run of ids lies outside its buffer");
    return with_simd(false, [&](auto) {
      if (is_signed) return copy_runs<Signed>(ids, starts, lengths, places, out.data());
      return copy_runs<std::make_unsigned_t<Signed>>(ids, starts, lengths, places, out.data());
    });
  };
  switch (width) {
    case 1: return copy.operator()<int8_t>();
    case 2: return copy.operator()<int16_t>();
    case 4: return copy.operator()<int32_t>();
    case 8: return copy.operator()<int64_t>();
    default: throw std::invalid_argument("an id has 1, 2, 4 or 8 bytes");
  }
}

}  // namespace feedline
