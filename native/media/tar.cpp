#include "tar.h"

#include <charconv>
#include <map>
#include <optional>

namespace feedline {
namespace {

using namespace std::string_view_literals;

constexpr size_t kBlock = 512;
constexpr uint64_t kHuge = uint64_t{1} << 60;  // Larger sizes count as this, so no sum overflows.
// An archive ends with two blocks of zeros, and tar fills its last record of twenty with more.
constexpr size_t kLongestEnd = 21 * kBlock;

Bytes until_nul(Bytes field) { return field.substr(0, field.find('\0')); }

std::optional<uint64_t> number_in(Bytes digits, int base) {
  digits = until_nul(digits.substr(std::min(digits.find_first_not_of(' '), digits.size())));
  uint64_t value = 0;
  const char* end = digits.data() + digits.size();
  if (!digits.empty() && std::from_chars(digits.data(), end, value, base).ec != std::errc{})
    return {};
  return std::min(value, kHuge);
}

// The end of the whole blocks of zeros that start at `at`.
uint64_t after_zeros(Bytes data, uint64_t at) {
  return at + (std::min(data.find_first_not_of('\0', at), data.size()) - at) / kBlock * kBlock;
}

// The size of the content, if this block is a header.
std::optional<uint64_t> size_in(Bytes header) {
  uint64_t sum = 8 * ' ';  // The checksum's own field counts as spaces.
  for (const char byte : header) sum += uint8_t(byte);
  for (const char byte : header.substr(148, 8)) sum -= uint8_t(byte);
  if (number_in(header.substr(148, 8), 8) != sum) return {};
  if (header[124] != '\x80') return number_in(header.substr(124, 12), 8);
  uint64_t size = 0;  // GNU tar writes large sizes in base 256.
  for (const char byte : header.substr(128, 8)) size = size << 8 | uint8_t(byte);
  return std::min(size, kHuge);
}

// One entry of the archive, with the extended headers before it.
struct Entry {
  enum Kind { File, Link, Other, EndMark, Incomplete, Damaged } kind = Incomplete;
  std::string name;
  uint64_t start = 0, end = 0;  // of the content
  uint64_t next = 0;            // the next entry, which may lie past the data
  size_t dot = Bytes::npos;     // in `name`, between key and extension; none if it is in no sample

  Bytes key() const { return Bytes(name).substr(0, dot); }
};

// Applies the records of a pax header, each of which is "LENGTH keyword=value\n".
bool read_pax(Bytes records, std::string& name, std::optional<uint64_t>& size) {
  while (!until_nul(records).empty()) {
    const size_t space = records.find(' '), length = number_in(records, 10).value_or(0);
    if (space == Bytes::npos || length < space + 2 || length > records.size()) return false;
    const Bytes record = records.substr(space + 1, length - space - 2);
    if (record.starts_with("path=")) name = record.substr(5);
    if (record.starts_with("size=")) size = number_in(record.substr(5), 10);
    if (record.starts_with("GNU.sparse.")) return false;  // Its content is not the file's.
    records.remove_prefix(length);
  }
  return true;
}

// As in WebDataset, the extension starts at the first dot of the last part of the path, and files
// with no extension, hidden files and those under `__folder__/` belong to no sample.
size_t find_extension(Bytes name) {
  const size_t base = name.rfind('/') + 1, dot = name.find('.', base);
  const Bytes top = name.substr(0, name.find('/'));
  const bool metadata = top.size() > 4 && top.starts_with("__") && top.ends_with("__");
  return dot == base || metadata ? Bytes::npos : dot;
}

Entry read_entry(Bytes data, uint64_t at) {
  Entry entry;
  std::optional<uint64_t> stated_size;
  const auto ending_as = [&](Entry::Kind kind) { return entry.kind = kind, std::move(entry); };
  for (const uint64_t first = at;; at = entry.next) {
    entry.next = at + kBlock;
    if (entry.next > data.size()) return ending_as(Entry::Incomplete);
    const Bytes header = data.substr(at, kBlock);
    if (header.find_first_not_of('\0') == Bytes::npos)
      return ending_as(at == first ? Entry::EndMark : Entry::Damaged);
    const std::optional<uint64_t> size = size_in(header);
    const char type = header[156];
    if (!size || type == 'S') return ending_as(Entry::Damaged);

    const bool extends = "xgLK"sv.find(type) != Bytes::npos, empty = '1' <= type && type <= '6';
    entry.start = entry.next;
    entry.end = entry.start + (extends ? *size : empty ? 0 : stated_size.value_or(*size));
    entry.next = (entry.end + kBlock - 1) / kBlock * kBlock;
    if (extends) {
      if (entry.next > data.size()) return ending_as(Entry::Incomplete);
      const Bytes content = data.substr(entry.start, *size);
      if (type == 'L') entry.name = until_nul(content);
      if (type == 'x' && !read_pax(content, entry.name, stated_size))
        return ending_as(Entry::Damaged);
      continue;
    }
    if (entry.name.empty()) {
      if (header.substr(257, 6) == "ustar\0"sv && header[345])
        entry.name.append(until_nul(header.substr(345, 155))).append("/");
      entry.name += until_nul(header.substr(0, 100));
    }
    const bool link = type == '1' || type == '2';
    if (!link && "07\0"sv.find(type) == Bytes::npos) return ending_as(Entry::Other);
    entry.dot = find_extension(entry.name);
    return ending_as(link ? Entry::Link : Entry::File);
  }
}

}  // namespace

Frames scan_samples(Bytes data, const Scan& scan) {
  Frames frames;
  std::string key;  // of the open sample, which is [frames.consumed, at); empty if there is none
  uint64_t at = 0;
  const auto close = [&](std::optional<Damage> damage) {
    damage ? frames.add(frames.consumed, at, *damage) : frames.add(frames.consumed, at);
    frames.consumed = at;
    key.clear();
  };
  while (frames.size() < scan.max_rows && (scan.recover || frames.damaged.empty())) {
    const Entry entry = read_entry(data, at);
    const bool in_sample = entry.dot != Bytes::npos;
    const bool no_more = scan.final && at == data.size();
    const uint64_t headers_end = entry.kind == Entry::Incomplete ? entry.next : entry.start;
    if (!no_more && headers_end > at && headers_end - at > scan.max_bytes) {
      close(Damage::TooLong);
      break;
    }
    if (entry.kind == Entry::Incomplete && !scan.final) break;  // It may begin another sample.
    if (entry.kind == Entry::EndMark) {
      const uint64_t end = after_zeros(data, at);
      if (end - at > scan.max_bytes) {
        close(Damage::TooLong);
        break;
      }
      if (end + kBlock > data.size() && !scan.final) break;  // More zeros may follow.
      const bool lost = end - at > kLongestEnd;
      // Zeros that began within the open sample cost that sample.
      if (!key.empty() && !(lost && after_zeros(data, at - kBlock) == end)) {
        close({});
        continue;
      }
      at = end;
      if (lost) close(Damage::PayloadCrc);
      frames.consumed = at;
      continue;
    }
    if (!key.empty() && (no_more || (in_sample && entry.key() != key))) {
      close({});
      continue;
    }
    if (no_more) break;

    uint64_t next = entry.next;
    if (entry.kind == Entry::Damaged)
      while (next + kBlock <= data.size() && !size_in(data.substr(next, kBlock))) next += kBlock;
    const bool beyond = next + (entry.kind == Entry::Damaged ? kBlock : 0) > data.size();
    if (next - frames.consumed > scan.max_bytes) {
      close(Damage::TooLong);
      break;
    }
    if (beyond && !scan.final) break;
    at = beyond ? data.size() : next;
    if (entry.kind == Entry::Damaged) {
      close(Damage::LengthCrc);
    } else if (beyond) {
      close(Damage::Truncated);
    } else if (in_sample) {
      key = entry.key();
    } else if (key.empty()) {
      frames.consumed = at;
    }
  }
  return frames;
}

SampleFiles list_files(const Spans& samples) {
  SampleFiles files;
  std::map<std::string, int64_t> numbers;
  for (size_t sample = 0; sample < samples.size(); ++sample) {
    const Bytes data = samples[sample];
    std::string key;
    for (Entry entry; (entry = read_entry(data, entry.next)).kind <= Entry::Other;) {
      if (entry.dot == Bytes::npos || entry.end > data.size()) continue;
      key = entry.key();
      std::string extension = entry.name.substr(entry.dot + 1);
      for (char& letter : extension) letter += 'A' <= letter && letter <= 'Z' ? 'a' - 'A' : 0;
      const auto [known, is_new] = numbers.emplace(extension, numbers.size());
      if (is_new) files.extensions.push_back(extension);
      files.samples.push(sample);
      files.kinds.push(known->second);
      files.starts.push(entry.kind == Entry::Link ? -1 : samples.starts[sample] + entry.start);
      files.ends.push(samples.starts[sample] + entry.end);
    }
    files.keys.push(key);
  }
  return files;
}

}  // namespace feedline
