#include "frames.h"

#include <optional>

#include "crc32c.h"
#include "reader.h"

namespace feedline {
namespace {

struct Record {
  size_t size = 0;  // with header and footer; 0 where the length cannot be trusted
  std::optional<Damage> damage;
};

// The last length that was read, with its CRC. Records of one size then need just one CRC each.
struct KnownLength {
  uint64_t length = 0;
  uint32_t crc = masked_crc({"\0\0\0\0\0\0\0\0", 8});
};

inline Record check_record(Bytes data, size_t max_bytes, KnownLength& known) {
  Reader reader(data);
  const auto length = reader.fixed<uint64_t>();
  const auto length_crc = reader.fixed<uint32_t>();
  if (!reader.ok()) return {0, Damage::Truncated};
  if (length != known.length) known = {length, masked_crc(data.substr(0, 8))};
  if (length_crc != known.crc) return {0, Damage::LengthCrc};
  if (length > max_bytes) return {0, Damage::TooLong};
  const Bytes payload = reader.take(length);
  const auto payload_crc = reader.fixed<uint32_t>();
  if (!reader.ok()) return {0, Damage::Truncated};
  const size_t size = kRecordHeader + payload.size() + kRecordFooter;
  if (payload_crc != masked_crc(payload)) return {size, Damage::PayloadCrc};
  return {size, {}};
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
  return reader.ok() && crc == masked_crc(length);
}

FLATTEN Frames scan_records(Bytes data, const Scan& scan) {
  Frames frames;
  KnownLength known;
  size_t& at = frames.consumed;
  while (at < data.size() && frames.size() < scan.max_rows) {
    const Record record = check_record(data.substr(at), scan.max_bytes, known);
    if (!record.damage) [[likely]] {
      frames.add(at + kRecordHeader, at + record.size - kRecordFooter);
      at += record.size;
      continue;
    }
    if (record.damage == Damage::Truncated && !scan.final) break;
    const bool stop = !scan.recover || record.damage == Damage::TooLong;
    const auto size = stop ? size_t{0} : damaged_size(data.substr(at), record, scan);
    if (!size) break;
    frames.add(at + kRecordHeader, at + *size, *record.damage);
    at += *size;
    if (stop) break;
  }
  return frames;
}

void seal_record(uint8_t* record, uint64_t payload_size) {
  const char* bytes = reinterpret_cast<const char*>(record);
  std::memcpy(record, &payload_size, 8);
  const uint32_t length_crc = masked_crc({bytes, 8});
  const uint32_t payload_crc = masked_crc({bytes + kRecordHeader, payload_size});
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
