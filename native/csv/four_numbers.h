// Reading four cells as numbers at once. The cells need padding, as in numbers.h.
#pragma once

#include "../common/decimals.h"

namespace feedline {

struct NumberForm {
  char point;
  bool refuses_zeros;  // An integer may not start with a zero and go on.
  int64_t low, high;   // the range of an integer
};

// Reads four cells of at most kDigits bytes, given their ends. Bit i of the result tells whether
// it read cell i. Only AVX2 has vectors wide enough to gain by that; the others read none.
template <class Simd, class Number>
struct FourNumbers {
  static unsigned read(const char* const*, const uint32_t*, const NumberForm&, Number*) {
    return 0;
  }
  // The same for longer floats, as programs print doubles.
  static unsigned read_long(const Bytes*, const NumberForm&, Number*) { return 0; }
};

#if defined(AVX2_TARGET) && defined(__GNUC__)  // MSVC has no operators for vectors.
template <class Number>
struct FourNumbers<Avx2, Number> {
  AVX2_TARGET static unsigned read(const char* const* ends, const uint32_t* sizes,
                                   const NumberForm& form, Number* values) {
    const auto [digits, weight, places] = read_digits(ends, sizes, form);
    const __m256i no_digits = _mm256_cmpeq_epi64(weight & each(kMinus - 1), each(0));
    __m256i bad = _mm256_cmpgt_epi64(weight, each((kInteger ? kPoint : kOther) - 1)) |
                  _mm256_andnot_si256(_mm256_cmpeq_epi64(weight, each(0)), no_digits);
    const __m256i negative = _mm256_cmpgt_epi64(weight & each(kMinus), each(0));

    if constexpr (kInteger) {
      const __m256i numbers = _mm256_sub_epi64(digits ^ negative, negative);
      bad |= _mm256_cmpgt_epi64(each(form.low), numbers);
      bad |= _mm256_cmpgt_epi64(numbers, each(form.high));
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(values), numbers);
    } else {
      // As in `short_decimal`.
      const __m256d powers = _mm256_setr_pd(kDivisors[places[0]], kDivisors[places[1]],
                                            kDivisors[places[2]], kDivisors[places[3]]);
      bad |= _mm256_cmpgt_epi64(digits, each((int64_t{1} << 52) - 1));
      bad |= store(as_doubles(digits) / powers, negative, values);
    }
    return _mm256_movemask_pd(_mm256_castsi256_pd(bad)) ^ 15;
  }

  // As in `long_decimal`: a cell is its last kDigits bytes, and the high ones before them.
  AVX2_TARGET static unsigned read_long(const Bytes* cells, const NumberForm& form,
                                        Number* values) {
    const char *low_ends[4], *high_ends[4];
    uint32_t low_sizes[4], high_sizes[4];
    int64_t exponents[4], signs[4];
    for (size_t i = 0; i < 4; ++i) {
      Bytes text = cells[i].size() < 2 * kDigits ? cells[i] : cells[i].substr(0, 0);
      text.remove_prefix(signs[i] = (*text.data() == '-') & !text.empty());
      exponents[i] = take_exponent(text);
      low_ends[i] = text.data() + text.size();
      low_sizes[i] = std::min(text.size(), kDigits);
      high_ends[i] = low_ends[i] - low_sizes[i];
      high_sizes[i] = text.size() - low_sizes[i];
    }
    const Four low = read_digits(low_ends, low_sizes, form);
    const Four high = read_digits(high_ends, high_sizes, form);
    const __m256i weight = low.weight + high.weight, low_point = low.weight >= kPoint;
    const __m256i scale = _mm256_blendv_epi8(each(1e16), each(1e15), low_point);
    const auto digits = __m256i(Unsigned(high.digits) * Unsigned(scale) + Unsigned(low.digits));
    const __m256i decimals = ((15 - four(low.places)) & low_point) +
                             ((31 - four(high.places)) & (high.weight >= kPoint));
    __m256i tens = decimals - four(exponents);  // the power to divide by
    __m256i bad = (weight >= kOther) | (((low.weight | high.weight) & kMinus) != 0) |
                  ((weight & (kMinus - 1)) == 0) | (high.digits >= 1000);
    bad |=
        (tens < 0) | (tens > kLargestPower) | ((tens == 0) & (Unsigned(digits) >= kExactInDouble));
    tens &= ~bad;

    const __m256d power = {kPowers[tens[0]], kPowers[tens[1]], kPowers[tens[2]], kPowers[tens[3]]};
    const __m256d upper = as_doubles(_mm256_srli_epi64(digits, 32)) * 0x1p32;
    const __m256d lower = as_doubles(digits & 0xffffffff);
    const __m256d top = upper + lower, rest = lower - (top - upper), inverse = 1 / power;
    const __m256d rough = top * inverse, margin = rough * 0x1p-96;
    const __m256d correction = (_mm256_fnmadd_pd(rough, power, top) + rest) * inverse;
    const __m256d sum = rough + (correction + margin);
    bad |= __m256i(sum != rough + (correction - margin)) | store(sum, four(signs), values);
    return _mm256_movemask_pd(_mm256_castsi256_pd(bad)) ^ 15;
  }

 private:
  using Unsigned = uint64_t __attribute__((vector_size(32)));
  static constexpr bool kInteger = std::is_integral_v<Number>;
  // A digit weighs 1, and other bytes weigh this much. A cell's total then shows its form.
  static constexpr int kMinus = 32, kPoint = 64, kOther = 128;
  // What to divide by, if the point is byte i of the vector. The last is for no point.
  static constexpr double kDivisors[] = {1e15, 1e14, 1e13, 1e12, 1e11, 1e10, 1e9, 1e8, 1e7,
                                         1e6,  1e5,  1e4,  1e3,  1e2,  1e1,  1e0, 1e0};

  struct Pair {
    __m256i fours;    // the values of groups of four digits
    __m256i weights;  // of each eight bytes
    uint32_t places[2];
  };

  struct Four {
    __m256i digits, weight;
    uint32_t places[4];  // the byte of each point, or kDigits
  };

  AVX2_TARGET static __m256i each(int64_t value) { return _mm256_set1_epi64x(value); }
  AVX2_TARGET static __m256i bytes(int value) { return _mm256_set1_epi8(static_cast<char>(value)); }
  AVX2_TARGET static __m256i halves(const void* low, const void* high) {
    return _mm256_inserti128_si256(_mm256_castsi128_si256(Avx2::vector_at(low)),
                                   Avx2::vector_at(high), 1);
  }

  AVX2_TARGET static __m256i four(const auto* values) {
    return _mm256_setr_epi64x(values[0], values[1], values[2], values[3]);
  }

  // An integer below 2^52 is the mantissa of 2^52 plus that integer.
  AVX2_TARGET static __m256d as_doubles(__m256i integers) {
    const __m256d shift = _mm256_set1_pd(0x1p52);
    return _mm256_or_pd(_mm256_castsi256_pd(integers), shift) - shift;
  }

  // As `with_sign`, but it marks the numbers that it is not sure of.
  AVX2_TARGET static __m256i store(__m256d magnitudes, __m256i negative, Number* values) {
    const __m256i bits = _mm256_castpd_si256(magnitudes);
    const __m256d numbers = _mm256_castsi256_pd(bits | _mm256_slli_epi64(negative, 63));
    if constexpr (sizeof(Number) == 4) {
      _mm_storeu_ps(values, _mm256_cvtpd_ps(numbers));
      return _mm256_cmpeq_epi64(bits & each(kBelowFloat), each(kHalfway));
    } else {
      _mm256_storeu_pd(values, numbers);
      return each(0);
    }
  }

  AVX2_TARGET static Four read_digits(const char* const* ends, const uint32_t* sizes,
                                      const NumberForm& form) {
    // Each half of a vector holds a cell. Pairing 0 with 2 and 1 with 3 puts the results in order.
    const Pair even = read_pair(ends, sizes, form), odd = read_pair(ends + 1, sizes + 1, form);
    const __m256i eights = _mm256_madd_epi16(_mm256_packus_epi32(even.fours, odd.fours),
                                             _mm256_set1_epi32(1 << 16 | 10'000));
    const __m256i digits = _mm256_add_epi64(_mm256_mul_epu32(eights, each(100'000'000)),
                                            _mm256_srli_epi64(eights, 32));
    const __m256i weight = _mm256_add_epi64(_mm256_unpacklo_epi64(even.weights, odd.weights),
                                            _mm256_unpackhi_epi64(even.weights, odd.weights));
    return {digits, weight, {even.places[0], odd.places[0], even.places[1], odd.places[1]}};
  }

  AVX2_TARGET static Pair read_pair(const char* const* ends, const uint32_t* sizes,
                                    const NumberForm& form) {
    const __m256i keep = halves(&kKeepLast[sizes[0]], &kKeepLast[sizes[2]]);
    const __m256i text = halves(ends[0] - kDigits, ends[2] - kDigits) & keep;
    const __m256i first = _mm256_andnot_si256(_mm256_slli_si256(keep, 1), text);
    const __m256i values = _mm256_sub_epi8(text, bytes('0'));
    const __m256i is_digit = _mm256_cmpeq_epi8(_mm256_min_epu8(values, bytes(9)), values);
    __m256i weights = (keep & bytes(kOther)) ^ (is_digit & bytes(kOther ^ 1)) ^
                      (_mm256_cmpeq_epi8(first, bytes('-')) & bytes(kOther ^ kMinus));
    __m256i ones = values & is_digit;
    Pair pair{};
    if constexpr (kInteger) {
      const __m256i zero_led = _mm256_slli_si256(_mm256_cmpeq_epi8(first, bytes('0')), 1);
      weights |= zero_led & bytes(form.refuses_zeros * kOther);
    } else {
      const __m256i is_point = _mm256_cmpeq_epi8(text, bytes(form.point));
      const uint32_t points = _mm256_movemask_epi8(is_point);
      const size_t low = _tzcnt_u32(points | 1 << kDigits),
                   high = _tzcnt_u32(points >> kDigits | 1 << kDigits);
      weights ^= is_point & bytes(kOther ^ kPoint);
      ones = _mm256_shuffle_epi8(ones, halves(&kDropByte[low], &kDropByte[high]));
      pair.places[0] = low;
      pair.places[1] = high;
    }
    const __m256i twos = _mm256_maddubs_epi16(ones, _mm256_set1_epi16(1 << 8 | 10));
    pair.fours = _mm256_madd_epi16(twos, _mm256_set1_epi32(1 << 16 | 100));
    pair.weights = _mm256_sad_epu8(weights, each(0));
    return pair;
  }
};
#endif

}  // namespace feedline
