#include "fingerprint.h"

#include <bit>

namespace feedline {
namespace {

using std::rotr;

constexpr uint64_t kPrime0 = 0xc3a5c85c97cb3127, kPrime1 = 0xb492b66fbe98f273,
                   kPrime2 = 0x9ae16a3b2f90404f;

uint64_t word(const char* at) { return load<uint64_t>(at); }
uint64_t fold(uint64_t value) { return value ^ value >> 47; }

uint64_t combine(uint64_t first, uint64_t second, uint64_t factor) {
  return fold((second ^ fold((first ^ second) * factor)) * factor) * factor;
}

uint64_t up_to_16(const char* text, size_t size, uint64_t factor) {
  if (size >= 8) {
    const uint64_t head = word(text) + kPrime2, tail = word(text + size - 8);
    return combine(rotr(tail, 37) * factor + head, (rotr(head, 25) + tail) * factor, factor);
  }
  if (size >= 4) {
    const uint64_t head = load<uint32_t>(text), tail = load<uint32_t>(text + size - 4);
    return combine(size + (head << 3), tail, factor);
  }
  if (!size) return kPrime2;
  const auto byte = [text](size_t i) -> uint64_t { return static_cast<uint8_t>(text[i]); };
  const uint64_t front = byte(0) + (byte(size / 2) << 8), back = size + (byte(size - 1) << 2);
  return fold(front * kPrime2 ^ back * kPrime0) * kPrime2;
}

// The first and last 16 bytes, and past 32 bytes also the 16 inside each of those.
uint64_t up_to_64(const char* text, size_t size, uint64_t factor) {
  const char* const end = text + size;
  const uint64_t a = word(text) * (size <= 32 ? kPrime1 : kPrime2), b = word(text + 8);
  const uint64_t c = word(end - 8) * factor, d = word(end - 16) * kPrime2;
  const uint64_t sum = rotr(a + b, 43) + rotr(c, 30) + d;
  const uint64_t outer = combine(sum, a + rotr(b + kPrime2, 18) + c, factor);
  if (size <= 32) return outer;
  const uint64_t e = word(text + 16) * factor, f = word(text + 24);
  const uint64_t g = (sum + word(end - 32)) * factor, h = (outer + word(end - 24)) * factor;
  return combine(rotr(e + f, 43) + rotr(g, 30) + h, e + rotr(f + a, 18) + g, factor);
}

struct Pair {
  uint64_t low = 0, high = 0;
};

Pair absorb_32(const char* text, uint64_t a, uint64_t b) {
  const uint64_t start = a + word(text), last = word(text + 24);
  const uint64_t sum = start + word(text + 8) + word(text + 16);
  return {sum + last, rotr(b + start + last, 21) + rotr(sum, 44) + start};
}

// Rounds of 64 bytes. The last one ends with the text, and so may overlap the one before.
NOINLINE uint64_t of_long(const char* text, size_t size) {
  constexpr uint64_t kSeed = 81;
  uint64_t x = kSeed * kPrime2 + word(text), y = kSeed * kPrime1 + 113;
  uint64_t z = fold(y * kPrime2 + 113) * kPrime2;
  Pair v, w;
  const auto round = [&](const char* at, uint64_t factor, uint64_t weight) {
    x = rotr(x + y + v.low + word(at + 8), 37) * factor ^ w.high * weight;
    y = rotr(y + v.high + word(at + 48), 42) * factor + v.low * weight + word(at + 40);
    z = rotr(z + w.low, 33) * factor;
    v = absorb_32(at, v.high * factor, x + w.low);
    w = absorb_32(at + 32, z + w.high, y + word(at + 16));
    std::swap(x, z);
  };
  for (size_t at = 0; at + 64 < size; at += 64) round(text + at, kPrime1, 1);
  const uint64_t factor = kPrime1 + ((z & 0xff) << 1);
  w.low += (size - 1) % 64;
  v.low += w.low;
  w.low += v.low;
  round(text + size - 64, factor, 9);
  return combine(combine(v.low, w.low, factor) + fold(y) * kPrime0 + z,
                 combine(v.high, w.high, factor) + x, factor);
}

}  // namespace

uint64_t fingerprint(Bytes text) {
  const size_t size = text.size();
  const uint64_t factor = kPrime2 + 2 * size;
  if (size <= 16) return up_to_16(text.data(), size, factor);
  return size <= 64 ? up_to_64(text.data(), size, factor) : of_long(text.data(), size);
}

}  // namespace feedline
