// CRC32C on the processor's own instruction (SSE4.2 or ARMv8) where it has one, else by a table.
#pragma once

#include "buffer.h"

#if defined(__x86_64__) || defined(_M_X64)
#include <nmmintrin.h>
#define CRC_8 _mm_crc32_u64
#define CRC_4 _mm_crc32_u32
#define CRC_1 _mm_crc32_u8
#if defined(_MSC_VER) && !defined(__clang__)
#define CRC_TARGET
#else
#define CRC_TARGET __attribute__((target("sse4.2")))
#endif

#elif defined(__aarch64__) && (defined(__linux__) || defined(__APPLE__))
#include <arm_acle.h>
#define CRC_8(crc, word) __crc32cd(static_cast<uint32_t>(crc), word)
#define CRC_4 __crc32cw
#define CRC_1 __crc32cb
#ifdef __APPLE__
#define CRC_TARGET
#else
#define CRC_TARGET __attribute__((target("+crc")))
#endif
#endif

namespace feedline {

bool crc32c_in_hardware();

struct PortableCrc {
  uint32_t operator()(Bytes bytes) const;
};

#ifdef CRC_TARGET
struct HardwareCrc {
  CRC_TARGET uint32_t operator()(Bytes bytes) const {
    const char *at = bytes.data(), *const end = at + bytes.size();
    uint64_t wide = ~0u;
    for (; end - at >= 32; at += 32)
      for (int i = 0; i < 32; i += 8) wide = CRC_8(wide, load<uint64_t>(at + i));
    for (; end - at >= 8; at += 8) wide = CRC_8(wide, load<uint64_t>(at));
    auto crc = static_cast<uint32_t>(wide);
    if (end - at >= 4) crc = CRC_4(crc, load<uint32_t>(std::exchange(at, at + 4)));
    while (at != end) crc = CRC_1(crc, *at++);
    return ~crc;
  }
};

template <class Kernel>
CRC_TARGET FLATTEN auto with_hardware_crc(Kernel kernel) {
  return kernel(HardwareCrc{});
}
#endif

// Calls kernel(crc) with the best function. The choice is made once, and the kernel is compiled
// around it: for a short record, a call costs as much as the sum.
template <class Kernel>
auto with_crc32c(Kernel kernel) {
#ifdef CRC_TARGET
  if (crc32c_in_hardware()) return with_hardware_crc(kernel);
#endif
  return kernel(PortableCrc{});
}

inline uint32_t crc32c(Bytes bytes) {
  return with_crc32c([&](auto crc) { return crc(bytes); });
}

// The form that TFRecord stores.
inline uint32_t masked(uint32_t crc) { return ((crc >> 15) | (crc << 17)) + 0xa282ead8u; }

}  // namespace feedline
