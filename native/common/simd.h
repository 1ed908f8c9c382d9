// The two vector steps that reading CSV is built on, for AVX2, for NEON and in plain C++.
// All three give the same results. Kernels are templates over them, and `with_simd` picks one.
#pragma once

#include <array>
#include <bit>

#include "buffer.h"

#if defined(__x86_64__) || defined(_M_X64)
#include <immintrin.h>
#if defined(_MSC_VER) && !defined(__clang__)
#define AVX2_TARGET
#else
#define AVX2_TARGET __attribute__((target("avx2,bmi,bmi2,fma,popcnt")))
#endif
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace feedline {

constexpr size_t kBlock = 64;   // the bytes that `find` looks at
constexpr size_t kDigits = 16;  // the most bytes that `digits` takes

struct Digits {
  uint64_t value;  // of the digits as one integer, with the point left out
  unsigned tail;   // the bytes from the point on; 0 if there is none
  bool ok;         // nothing but digits and at most one point; if not, the rest is arbitrary
};

struct Portable {
  // Bit i tells whether block[i] is `byte`.
  static uint64_t find(const char* block, char byte) {
    constexpr uint64_t kOnes = 0x0101010101010101, kLow = 0x7f * kOnes;
    uint64_t found = 0;
    for (size_t i = 0; i < kBlock; i += 8) {
      const uint64_t unlike = load<uint64_t>(block + i) ^ (kOnes * static_cast<uint8_t>(byte));
      const uint64_t zeros = ~(((unlike & kLow) + kLow) | unlike | kLow) >> 7;
      found |= (zeros * 0x0102040810204080) >> 56 << i;  // gathers each byte's lowest bit
    }
    return found;
  }

  // Reads the `size` bytes before `end`. The vector versions load all kDigits bytes before it.
  static Digits digits(const char* end, size_t size, char point) {
    Digits read{0, 0, true};
    for (const char* at = end - size; at != end && read.ok; ++at) {
      if (*at == point && !read.tail) {
        read.tail = static_cast<unsigned>(end - at);
      } else {
        read.ok = static_cast<uint8_t>(*at - '0') < 10;
        read.value = read.value * 10 + (*at - '0');
      }
    }
    return read;
  }
};

// A vector loaded at `kKeepLast + n` has its last n bytes set.
alignas(32) inline constexpr auto kKeepLast = [] {
  std::array<uint8_t, 2 * kDigits> bytes{};
  for (size_t i = kDigits; i < bytes.size(); ++i) bytes[i] = 0xff;
  return bytes;
}();

// Shuffle i drops byte i and moves the bytes before it up by one. The last changes nothing.
alignas(16) inline constexpr auto kDropByte = [] {
  std::array<std::array<uint8_t, kDigits>, kDigits + 1> shuffles{};
  for (size_t dropped = 0; dropped <= kDigits; ++dropped)
    for (size_t i = 0; i < kDigits; ++i)
      shuffles[dropped][i] = static_cast<uint8_t>(i - (i <= dropped && dropped < kDigits));
  return shuffles;
}();

#ifdef AVX2_TARGET
struct Avx2 {
  AVX2_TARGET static uint64_t find(const char* block, char byte) {
    const auto* halves = reinterpret_cast<const __m256i*>(block);
    const __m256i wanted = _mm256_set1_epi8(byte);
    const uint32_t low =
        _mm256_movemask_epi8(_mm256_cmpeq_epi8(_mm256_loadu_si256(halves), wanted));
    const uint32_t high =
        _mm256_movemask_epi8(_mm256_cmpeq_epi8(_mm256_loadu_si256(halves + 1), wanted));
    return low | uint64_t{high} << 32;
  }

  AVX2_TARGET static Digits digits(const char* end, size_t size, char point) {
    const __m128i text = vector_at(end - kDigits), keep = vector_at(&kKeepLast[size]);
    const __m128i points = _mm_and_si128(_mm_cmpeq_epi8(text, _mm_set1_epi8(point)), keep);
    const unsigned place = _tzcnt_u32(_mm_movemask_epi8(points) | 1u << kDigits);
    const __m128i ones = _mm_shuffle_epi8(
        _mm_and_si128(_mm_sub_epi8(text, _mm_set1_epi8('0')), keep), vector_at(&kDropByte[place]));
    const bool ok = !_mm_movemask_epi8(_mm_adds_epu8(ones, _mm_set1_epi8(0x80 - 10)));
    const __m128i twos = _mm_maddubs_epi16(ones, _mm_set1_epi16(1 << 8 | 10));
    const __m128i fours = _mm_madd_epi16(twos, _mm_set1_epi32(1 << 16 | 100));
    const uint64_t eights = _mm_cvtsi128_si64(
        _mm_madd_epi16(_mm_packus_epi32(fours, fours), _mm_set1_epi32(1 << 16 | 10'000)));
    return {(eights & 0xffffffff) * 100'000'000 + (eights >> 32), unsigned{kDigits} - place, ok};
  }

  static __m128i vector_at(const void* at) {
    return _mm_loadu_si128(static_cast<const __m128i*>(at));
  }
};

bool has_avx2();

template <class Kernel>
AVX2_TARGET FLATTEN auto with_avx2(Kernel kernel) {
  return kernel(Avx2{});
}

#elif defined(__aarch64__)
struct Neon {
  static uint64_t find(const char* block, char byte) {
    const uint8x16_t bits = vreinterpretq_u8_u64(vdupq_n_u64(0x8040201008040201));
    const auto quarter = [&](int i) {
      return vandq_u8(vceqq_u8(vector_at(block + 16 * i), vdupq_n_u8(byte)), bits);
    };
    const uint8x16_t sums =
        vpaddq_u8(vpaddq_u8(quarter(0), quarter(1)), vpaddq_u8(quarter(2), quarter(3)));
    return vgetq_lane_u64(vreinterpretq_u64_u8(vpaddq_u8(sums, sums)), 0);
  }

  static Digits digits(const char* end, size_t size, char point) {
    const uint8x16_t text = vector_at(end - kDigits), keep = vector_at(&kKeepLast[size]);
    const uint8x16_t points = vandq_u8(vceqq_u8(text, vdupq_n_u8(point)), keep);
    const uint8x8_t nibbles = vshrn_n_u16(vreinterpretq_u16_u8(points), 4);  // one for each byte
    const unsigned place = std::countr_zero(vget_lane_u64(vreinterpret_u64_u8(nibbles), 0)) / 4;
    const uint8x16_t ones =
        vqtbl1q_u8(vandq_u8(vsubq_u8(text, vdupq_n_u8('0')), keep), vector_at(&kDropByte[place]));
    const uint16x8_t twos =
        vpaddlq_u8(vmulq_u8(ones, vreinterpretq_u8_u16(vdupq_n_u16(1 << 8 | 10))));
    const uint32x4_t fours =
        vpaddlq_u16(vmulq_u16(twos, vreinterpretq_u16_u32(vdupq_n_u32(1 << 16 | 100))));
    const uint64x2_t eights = vpaddlq_u32(
        vmulq_u32(fours, vreinterpretq_u32_u64(vdupq_n_u64(uint64_t{1} << 32 | 10'000))));
    return {vgetq_lane_u64(eights, 0) * 100'000'000 + vgetq_lane_u64(eights, 1),
            unsigned{kDigits} - place, vmaxvq_u8(ones) < 10};
  }

 private:
  static uint8x16_t vector_at(const void* at) { return vld1q_u8(static_cast<const uint8_t*>(at)); }
};
#endif

// Calls kernel(simd) with the best that this processor has. Tests ask for the `portable` one.
// Each call is a function of its own, so a small kernel keeps its values in registers.
template <class Kernel>
auto with_simd([[maybe_unused]] bool portable, Kernel kernel) {
#ifdef AVX2_TARGET
  if (!portable && has_avx2()) return with_avx2(kernel);
#elif defined(__aarch64__)
  if (!portable) return kernel(Neon{});  // Every 64-bit ARM processor has it.
#endif
  return kernel(Portable{});
}

}  // namespace feedline
