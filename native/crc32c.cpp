#include "crc32c.h"

#include <array>

#if defined(__x86_64__) || defined(_M_X64)
#include <nmmintrin.h>
#define CRC_8(crc, word) static_cast<uint32_t>(_mm_crc32_u64(crc, word))
#define CRC_4 _mm_crc32_u32
#define CRC_1 _mm_crc32_u8
#if defined(_MSC_VER) && !defined(__clang__)
#include <intrin.h>
#define CRC_TARGET
static bool has_instruction() {
  int info[4];
  __cpuid(info, 1);
  return info[2] & (1 << 20);
}
#else
#define CRC_TARGET __attribute__((target("sse4.2")))
static bool has_instruction() {
  __builtin_cpu_init();
  return __builtin_cpu_supports("sse4.2");
}
#endif

#elif defined(__aarch64__) && (defined(__linux__) || defined(__APPLE__))
#include <arm_acle.h>
#define CRC_8 __crc32cd
#define CRC_4 __crc32cw
#define CRC_1 __crc32cb
#ifdef __APPLE__
#define CRC_TARGET
static bool has_instruction() { return true; }
#else
#include <asm/hwcap.h>
#include <sys/auxv.h>
#define CRC_TARGET __attribute__((target("+crc")))
static bool has_instruction() { return getauxval(AT_HWCAP) & HWCAP_CRC32; }
#endif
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

#ifdef CRC_TARGET
template <class Word>
Word pop(Bytes& bytes) {
  Word word;
  std::memcpy(&word, bytes.data(), sizeof word);
  bytes.remove_prefix(sizeof word);
  return word;
}

CRC_TARGET uint32_t crc32c_hardware(Bytes bytes) {
  uint32_t crc = ~0u;
  while (bytes.size() >= 8) crc = CRC_8(crc, pop<uint64_t>(bytes));
  if (bytes.size() >= 4) crc = CRC_4(crc, pop<uint32_t>(bytes));
  while (!bytes.empty()) crc = CRC_1(crc, pop<uint8_t>(bytes));
  return ~crc;
}

const auto kBest = has_instruction() ? crc32c_hardware : crc32c_portable;
#else
const auto kBest = crc32c_portable;
#endif

}  // namespace

uint32_t crc32c_portable(Bytes bytes) {
  uint32_t crc = ~0u;
  for (const uint8_t byte : bytes) crc = kTable[(crc ^ byte) & 0xff] ^ (crc >> 8);
  return ~crc;
}

uint32_t crc32c(Bytes bytes) { return kBest(bytes); }

bool crc32c_in_hardware() { return kBest != crc32c_portable; }

}  // namespace feedline
