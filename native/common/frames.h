// Finding the records in a buffer. A scan's verdict on a record never depends on where the
// buffer ends: where more bytes could change it, the scan stops before that record.
#pragma once

#include <vector>

#include "buffer.h"

namespace feedline {

enum class Damage { TooLong, Truncated, LengthCrc, PayloadCrc, UnclosedQuote, StrayQuote };

struct Scan {
  bool final;        // nothing follows the buffer
  bool recover;      // go on after a damaged record
  size_t max_rows;   // stop after this many records
  size_t max_bytes;  // the longest record allowed
};

struct Frames {
  Buffer<int64_t> starts, ends;                    // damaged records included
  std::vector<std::pair<size_t, Damage>> damaged;  // by record number
  size_t consumed = 0;                             // where the next scan starts
  size_t lines = 0;                                // line ends before `consumed`

  size_t size() const { return starts.size(); }
  void add(size_t start, size_t end) {
    starts.push(start);
    ends.push(end);
  }
  void add(size_t start, size_t end, Damage damage) {
    damaged.emplace_back(size(), damage);
    add(start, end);
  }
};

// TFRecord payloads, both CRCs checked. A damaged stretch counts as one record.
Frames scan_records(Bytes data, const Scan& scan);
bool starts_with_record(Bytes data);

constexpr size_t kRecordHeader = 12, kRecordFooter = 4;
// Fills in the header and footer around a payload that lies at `record + kRecordHeader`.
void seal_record(uint8_t* record, uint64_t payload_size);

// Lines without their `newline`, or a carriage return before it.
Frames scan_lines(Bytes data, const Scan& scan, char newline, bool skip_blank);

Packed pack(const Spans& spans);

}  // namespace feedline
