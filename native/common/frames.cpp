#include "frames.h"

#include <optional>

#include "crc32c.h"
#include "reader.h"

namespace feedline {
namespace {

struct Record {
  size_t size = 0;  // with header and footer; 0 where the length cannot be trusted
  Damage damage{};
  bool sound = false;  // With an optional Damage, GCC makes the scan about 40% slower.
};

template <class Crc>
Record check_record(Bytes data, size_t max_bytes, Crc crc) {
  Reader reader(data);
  const auto length = reader.fixed<uint64_t>();
  const auto length_crc = reader.fixed<uint32_t>();
  if (!reader.ok()) return {0, Damage::Truncated};
  if (length_crc != masked(crc({data.data(), sizeof length}))) return {0, Damage::LengthCrc};
  if (length > max_bytes) return {0, Damage::TooLong};
  const Bytes payload = reader.take(length);
  const auto payload_crc = reader.fixed<uint32_t>();
  if (!reader.ok()) return {0, Damage::Truncated};
  const size_t size = kRecordHeader + payload.size() + kRecordFooter;
  if (payload_crc != masked(crc(payload))) return {size, Damage::PayloadCrc};
  return {size, {}, true};
}

// Whether a sound record at `at` has the header of the one before it, which takes `size` bytes.
template <class Crc>
bool is_sound_twin(Bytes data, size_t at, size_t size, Crc crc) {
  if (data.size() - at < size) return false;
  const char *const record = data.data() + at, *const footer = record + size - kRecordFooter;
  return !std::memcmp(record, record - size, kRecordHeader) &&
         load<uint32_t>(footer) == masked(crc({record + kRecordHeader, footer}));
}

// Adds records until the scan is full or one is not sound.
template <class Crc>
void add_sound_records(Bytes data, const Scan scan, Frames& frames, Crc crc) {
  constexpr size_t kStep = 1024;  // Room is made for this many at a time.
  while (const size_t room = std::min(kStep, scan.max_rows - frames.size())) {
    int64_t *const starts = frames.starts.extend(room), *const ends = frames.ends.extend(room);
    size_t at = frames.consumed, added = 0;
    while (added < room) {
      const Record record = check_record({data.data() + at, data.size() - at}, scan.max_bytes, crc);
      if (!record.sound) [[unlikely]]
        break;
      do {  // Records of one size are found without waiting for each one's length.
        starts[added] = at + kRecordHeader;
        ends[added] = (at += record.size) - kRecordFooter;
      } while (++added < room && is_sound_twin(data, at, record.size, crc));
    }
    frames.consumed = at;
    frames.starts.truncate(frames.size() - room + added);
    frames.ends.truncate(frames.size());
    if (added < room) return;
  }
}

// The size of the damaged stretch that `data` starts with, or nothing if more bytes are needed.
NOINLINE std::optional<size_t> damaged_size(Bytes data, const Record& record, const Scan& scan) {
  if (record.size) {  // Trust the length if it leads to a header: bytes may also have gone missing.
    const Bytes rest = data.substr(record.size);
    if (rest.size() < kRecordHeader && !scan.final) return {};
    if (rest.empty() || starts_with_record(rest)) return record.size;
  }
  for (size_t at = 1; at + kRecordHeader <= data.size(); ++at) {
    if (at > scan.max_bytes || starts_with_record(data.substr(at))) return at;
  }
  if (scan.final) return data.size();
  return {};
}

}  // namespace

bool starts_with_record(Bytes data) {
  Reader reader(data);
  const Bytes length = reader.take(8);
  const auto crc = reader.fixed<uint32_t>();
  return reader.ok() && crc == masked(crc32c(length));
}

Frames scan_records(Bytes data, const Scan& scan) {
  Frames frames;
  size_t& at = frames.consumed;
  while (true) {
    with_crc32c([&](auto crc) { add_sound_records(data, scan, frames, crc); });
    if (at == data.size() || frames.size() == scan.max_rows) break;
    const Record record = check_record(data.substr(at), scan.max_bytes, crc32c);
    if (record.damage == Damage::Truncated && !scan.final) break;
    const bool stop = !scan.recover || record.damage == Damage::TooLong;
    const auto size = stop ? size_t{0} : damaged_size(data.substr(at), record, scan);
    if (!size) break;
    frames.add(at + kRecordHeader, at + *size, record.damage);
    at += *size;
    if (stop) break;
  }
  return frames;
}

void seal_record(uint8_t* record, uint64_t payload_size) {
  const char* bytes = reinterpret_cast<const char*>(record);
  std::memcpy(record, &payload_size, 8);
  const auto [length_crc, payload_crc] = with_crc32c([&](auto crc) {
    return std::pair(masked(crc({bytes, 8})), masked(crc({bytes + kRecordHeader, payload_size})));
  });
  std::memcpy(record + 8, &length_crc, 4);
  std::memcpy(record + kRecordHeader + payload_size, &payload_crc, 4);
}

Frames scan_lines(Bytes data, const Scan& scan, char newline, bool skip_blank) {
  Frames frames;
  size_t& at = frames.consumed;
  while (at < data.size() && frames.size() < scan.max_rows) {
    const size_t end = std::min(data.find(newline, at), data.size());
    if (end - at > scan.max_bytes) {
      frames.add(at, at, Damage::TooLong);
      break;
    }
    if (end == data.size() && !scan.final) break;
    if (!skip_blank || data.substr(at, end - at).find_first_not_of(" \t\r") != Bytes::npos)
      frames.add(at, end > at && data[end - 1] == '\r' ? end - 1 : end);
    at = std::min(end + 1, data.size());
    ++frames.lines;
  }
  return frames;
}

Packed pack(const Spans& spans) {
  size_t total = 0;
  for (size_t i = 0; i < spans.size(); ++i) total += spans[i].size();
  Packed packed;
  packed.data.reserve(total);
  packed.offsets.reserve(spans.size() + 1);
  for (size_t i = 0; i < spans.size(); ++i) packed.push(spans[i]);
  return packed;
}

}  // namespace feedline
