// Finding objects in JSON text, and quoting strings for it.
#include "lexer.h"

namespace feedline::json {
namespace {

// A line end also ends a string, so that one lost quote spoils only its own record.
const char* after_string(const char* at, const char* end) {
  while ((at = find_special<true>(at, end)) != end) {
    const char c = *at++;
    if (c == '"' || c == '\n') break;
    if (c == '\\' && at != end) ++at;
  }
  return at;
}

// Where the record that starts at `at` ends, going by brackets alone; null if more text is needed.
// In an array it runs up to the next separator, so whatever is out of place belongs to a record.
const char* record_end(const char* at, const char* end, bool in_array) {
  for (size_t depth = 0; at != end;) {
    switch (*at++) {
      case '"': at = after_string(at, end); break;
      case '{':
      case '[': ++depth; break;
      case ',':
        if (in_array && !depth) return at - 1;
        break;
      case ']':
        if (in_array && !depth) return at - 1;
        [[fallthrough]];
      case '}':
        depth -= depth > 0;
        if (!in_array && !depth) return at;
    }
  }
  return nullptr;
}

}  // namespace

// The separator after a record is left for the next scan. So the text that is left is empty only
// if a scan has already reported that the file is cut short.
Frames scan_objects(Bytes data, const Scan& scan, bool in_array) {
  Frames frames;
  const char *const begin = data.data(), *const end = begin + data.size();
  while (frames.consumed < data.size() && frames.size() < scan.max_rows) {
    const char* const from = begin + frames.consumed;
    const char* const start =
        std::find_if(from, end, [](char c) { return !is_space(c) && c != ','; });
    const char *stop = nullptr, *seen = nullptr;  // null where the text ends too soon to tell
    bool done = !in_array && start == end;
    if (in_array && start != end && *start == ']') {
      // Text after the array makes its closing bracket a record, which then fails to parse.
      const char* const next = std::find_if_not(start + 1, end, is_space);
      done = next == end;
      if (end - next > 1) {
        seen = next + 1;
        stop = *next == '[' ? seen : start + 1;
      }
    } else {
      seen = stop = record_end(start, end, in_array);
    }
    const size_t first = start - begin;
    if (size_t((seen ? seen : end) - from) > scan.max_bytes) {
      const size_t place = std::min(first - frames.consumed, scan.max_bytes) + frames.consumed;
      frames.add(place, place, Damage::TooLong);
      break;
    }
    if (!stop) {
      if (done || !scan.final) break;
      frames.add(first, data.size(), Damage::Truncated);
      stop = end;
    } else {
      frames.add(first, stop - begin);
    }
    frames.consumed = stop - begin;
  }
  frames.lines = std::count(begin, begin + frames.consumed, '\n');
  return frames;
}

Packed quote(const Spans& strings) {
  constexpr Bytes kHex = "0123456789abcdef";
  Packed quoted;
  Buffer<uint8_t>& out = quoted.data;
  for (size_t i = 0; i < strings.size(); ++i) {
    const char *at = strings[i].data(), *const end = at + strings[i].size();
    out.push('"');
    while (true) {
      const char* const special = find_special<true>(at, end);
      out.append(at, special - at);
      if (special == end) break;
      const size_t known = kEscapable.find(*special);
      if (known != Bytes::npos) {
        const char escape[] = {'\\', kEscapeLetters[known]};
        out.append(escape, sizeof escape);
      } else {
        const char escape[] = {'\\', 'u', '0', '0', kHex[*special >> 4], kHex[*special & 15]};
        out.append(escape, sizeof escape);
      }
      at = special + 1;
    }
    out.push('"');
    quoted.offsets.push(out.size());
  }
  return quoted;
}

}  // namespace feedline::json
