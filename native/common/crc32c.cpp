#include "crc32c.h"

#include <array>

#if defined(_MSC_VER)
#include <intrin.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace feedline {
namespace {

constexpr auto kTable = [] {
  std::array<uint32_t, 256> table{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t crc = byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc & 1 ? 0x82f63b78u : 0);
    table[byte] = crc;
  }
  return table;
}();

const bool kInHardware = []() -> bool {
#if !defined(CRC_TARGET)
  return false;
#elif defined(_MSC_VER)
  int info[4];
  __cpuid(info, 1);
  return info[2] & (1 << 20);
#elif defined(__x86_64__)
  __builtin_cpu_init();
  return __builtin_cpu_supports("sse4.2");
#elif defined(__linux__)
  return getauxval(AT_HWCAP) & HWCAP_CRC32;
#else
  return true;  // Every ARM processor of Apple's has it.
#endif
}();

}  // namespace

uint32_t PortableCrc::operator()(Bytes bytes) const {
  uint32_t crc = ~0u;
  for (const uint8_t byte : bytes) crc = kTable[(crc ^ byte) & 0xff] ^ (crc >> 8);
  return ~crc;
}

bool crc32c_in_hardware() { return kInHardware; }

}  // namespace feedline
