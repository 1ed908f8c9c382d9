// The bounds-checked reader that all untrusted binary input goes through.
#pragma once

#include <bit>

#include "buffer.h"

namespace feedline {

static_assert(std::endian::native == std::endian::little, "the formats are little-endian");

// Reading past the end gives zeros, moves to the end and clears ok(), so a loop over
// `!done()` always stops and one check after it is enough.
class Reader {
 public:
  explicit Reader(Bytes bytes) : at_(bytes.data()), end_(bytes.data() + bytes.size()) {}

  bool ok() const { return ok_; }
  bool done() const { return at_ == end_; }
  size_t left() const { return end_ - at_; }
  void fail() {
    ok_ = false;
    at_ = end_;
  }

  Bytes take(uint64_t count) {
    if (count > left()) [[unlikely]] {
      fail();
      return {};
    }
    return {std::exchange(at_, at_ + count), static_cast<size_t>(count)};
  }

  template <class T>
  T fixed() {
    T value{};
    if (Bytes bytes = take(sizeof(T)); !bytes.empty()) std::memcpy(&value, bytes.data(), sizeof(T));
    return value;
  }

  uint64_t varint(int max_bytes = 10) {
    if (!done() && static_cast<uint8_t>(*at_) < 0x80) [[likely]]
      return static_cast<uint8_t>(*at_++);
    uint64_t value = 0;
    for (int i = 0; i < max_bytes && !done(); ++i) {
      const uint8_t byte = *at_++;
      value |= uint64_t{byte & 0x7fu} << (7 * i);
      if (byte < 0x80) return value;
    }
    fail();
    return 0;
  }

  Bytes delimited() { return take(varint()); }

 private:
  const char *at_, *end_;
  bool ok_ = true;
};

}  // namespace feedline
