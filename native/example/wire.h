// Walking the protobuf fields of an Example.
#pragma once

#include "../common/reader.h"
#include "example.h"

namespace feedline {

enum Wire : uint32_t { kVarint, kFixed64, kDelimited, kGroup, kGroupEnd, kFixed32 };
constexpr int kMaxGroupDepth = 100;  // protobuf's own limit

constexpr uint32_t tag(uint32_t field, Wire wire = kDelimited) { return field << 3 | wire; }

inline uint32_t read_tag(Reader& reader) {
  const uint64_t value = reader.varint(5);
  if (value > UINT32_MAX) reader.fail();
  return static_cast<uint32_t>(value);
}

NOINLINE inline void skip_field(Reader& reader, uint32_t field_tag, int depth = 0) {
  if (field_tag >> 3 == 0 || depth > kMaxGroupDepth) return reader.fail();
  switch (field_tag & 7) {
    case kVarint: reader.varint(); break;
    case kFixed64: reader.take(8); break;
    case kDelimited: reader.delimited(); break;
    case kFixed32: reader.take(4); break;
    case kGroup:
      for (uint32_t inner; reader.ok() && (inner = read_tag(reader)) != field_tag + 1;)
        skip_field(reader, inner, depth + 1);
      break;
    default: reader.fail();
  }
}

// Calls visit(field number, content) for each length-delimited field and passes over the rest.
// False if the message is malformed or a visit says so.
template <class Visit>
inline bool for_each_child(Bytes message, Visit visit) {
  Reader reader(message);
  while (!reader.done()) {
    const uint32_t field_tag = read_tag(reader);
    if ((field_tag & 7) != kDelimited || field_tag >> 3 == 0) [[unlikely]] {
      skip_field(reader, field_tag);
    } else if (const Bytes child = reader.delimited();
               !reader.ok() || !visit(field_tag >> 3, child)) {
      return false;
    }
  }
  return reader.ok();
}

template <class Visit>
inline bool for_each_child(Bytes message, uint32_t wanted, Visit visit) {
  return for_each_child(
      message, [&](uint32_t field, Bytes child) { return field != wanted || visit(child); });
}

// Calls visit(entry, sequence) for each map entry of the context and the feature lists.
template <class Visit>
inline bool for_each_entry(Bytes record, bool sequences, Visit visit) {
  return for_each_child(record, [&](uint32_t field, Bytes map) {
    if (field > (sequences ? 2u : 1u)) return true;
    return for_each_child(map, 1, [&](Bytes entry) { return visit(entry, field == 2); });
  });
}

inline bool read_name(Bytes entry, Bytes& name) {
  return for_each_child(entry, 1, [&](Bytes key) { return name = key, true; });
}

// A plain entry is its tag and length, the name's tag and length, the name, the same two bytes for
// each of the feature, its list and the content, and the content.
constexpr size_t kBeforeName = 4, kAfterName = 6;

// The six bytes before the content of a plain entry: the feature's, its list's and its own header.
constexpr uint64_t plain_headers(Kind kind, uint64_t size) {
  const uint64_t tags = tag(2) | tag(static_cast<uint32_t>(kind)) << 16 | uint64_t{tag(1)} << 32;
  return tags | (size + 4) << 8 | (size + 2) << 24 | size << 40;
}

// An entry as nearly all are written: under 128 bytes, so that every length is one byte, with a
// key and then one list that holds one packed run or one string.
struct PlainEntry {
  Bytes name, content;
  Kind kind = Kind::None;  // None if the entry is of any other form

  explicit PlainEntry(Bytes entry) {
    Reader reader(entry);
    const auto key = reader.fixed<uint16_t>();
    name = reader.take(key >> 8);
    const uint64_t outer = reader.fixed<uint32_t>(), inner = reader.fixed<uint16_t>();
    content = reader.take(reader.left());
    const auto list = static_cast<Kind>(outer >> 19 & 3);
    if (entry.size() < 128 && (key & 0xff) == tag(1) &&
        (outer | inner << 32) == plain_headers(list, content.size()))
      kind = list;
  }
};

inline bool are_integers(Bytes run) {
  Reader reader(run);
  while (!reader.done()) reader.varint();
  return reader.ok();
}

inline bool read_integers(Bytes run, FeatureValues& out) {
  Reader reader(run);
  while (!reader.done()) out.integers.push(static_cast<int64_t>(reader.varint()));
  return reader.ok();
}

}  // namespace feedline
