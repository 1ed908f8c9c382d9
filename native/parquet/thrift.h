// The encoding of Parquet's footers and page headers.
#pragma once

#include <stdexcept>

#include "../common/buffer.h"

namespace feedline::thrift {

enum Type {
  kTrue = 1,
  kFalse,
  kByte,
  kI16,
  kI32,
  kI64,
  kDouble,
  kBinary,
  kList,
  kSet,
  kMap,
  kStruct
};

// Reads Thrift's compact protocol. Each method takes the type of the value that comes next.
class Thrift {
 public:
  explicit Thrift(Bytes data) : rest_(data) {}

  size_t left() const { return rest_.size(); }

  int64_t integer(int type) {
    require(kI16 <= type && type <= kI64);
    const uint64_t zigzag = varint();
    return static_cast<int64_t>((zigzag >> 1) ^ (0 - (zigzag & 1)));
  }

  Bytes binary(int type) {
    require(type == kBinary);
    return take(varint());
  }

  // Calls read(id, type) for each field of a struct. It must consume the value.
  template <class Read>
  void fields(int type, Read read) {
    require(type == kStruct && ++depth_ < 64);
    int16_t id = 0;
    while (const uint8_t header = byte()) {
      id = static_cast<int16_t>(header >> 4 ? id + (header >> 4) : integer(kI16));
      read(id, header & 15);
    }
    --depth_;
  }

  template <class Read>
  void items(int type, Read read) {
    require((type == kList || type == kSet) && ++depth_ < 64);
    const uint8_t header = byte();
    // Only in a struct is a boolean's value part of its type.
    const int item = (header & 15) <= kFalse ? kByte : header & 15;
    for (uint64_t left = header >> 4 == 15 ? varint() : header >> 4; left; --left) read(item);
    --depth_;
  }

  void skip(int type) {
    if (type == kByte || type == kDouble)
      take(type == kByte ? 1 : 8);
    else if (type == kBinary)
      binary(type);
    else if (type == kList || type == kSet)
      items(type, [this](int item) { skip(item); });
    else if (type == kStruct)
      fields(type, [this](int, int field) { skip(field); });
    else if (type != kTrue && type != kFalse)
      integer(type);  // Parquet uses no maps.
  }

  // Calls read(type) for one field of a struct.
  template <class Read>
  void field(int type, int wanted, Read read) {
    fields(type, [&](int id, int field) { id == wanted ? read(field) : skip(field); });
  }

 private:
  static void require(bool sound) {
    if (!sound) throw std::invalid_argument("the footer is malformed");
  }
  Bytes take(uint64_t size) {
    require(size <= rest_.size());
    return std::exchange(rest_, rest_.substr(size)).substr(0, size);
  }
  uint8_t byte() { return take(1)[0]; }
  uint64_t varint() {
    uint64_t value = 0;
    for (int shift = 0;; shift += 7) {
      require(shift < 64);
      const uint64_t part = byte();
      value |= (part & 0x7f) << shift;
      if (part < 0x80) return value;
    }
  }

  Bytes rest_;
  int depth_ = 0;
};

}  // namespace feedline::thrift
