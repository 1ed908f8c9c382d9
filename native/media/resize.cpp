#include "resize.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

#if defined(__x86_64__) && defined(__GNUC__)
#include <immintrin.h>
#define AVX2 __attribute__((target("avx2")))
#endif

namespace feedline {
namespace {

constexpr size_t kSlack = 16;  // Vectors may run this far past the end of a row.

// The rounded product of a value and a weight: one instruction on x86 and on ARM.
int16_t weigh(int16_t value, int16_t weight) { return ((value * weight >> 14) + 1) >> 1; }

uint8_t to_level(int sum) { return std::min((static_cast<uint16_t>(sum) + 64) >> 7, 255); }

// A filter that overshoots has halved weights, which leaves its sums room. This doubles one.
int16_t clipped(int16_t half) { return 2 * std::clamp<int16_t>(half, 0, 255 << 6); }

double height_of(Interpolation interpolation, double distance, double stretch) {
  if (interpolation == kNearest) return 1;
  if (interpolation == kBilinear) return std::max(0.0, stretch - distance);
  const double x = distance / stretch, angle = std::numbers::pi * x;
  if (x >= double(interpolation)) return 0;
  if (interpolation == kLanczos)
    return x < 1e-9 ? 1 : 3 * std::sin(angle) * std::sin(angle / 3) / (angle * angle);
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((2.5 - 0.5 * x) * x - 4) * x + 2;
}

#ifdef AVX2

AVX2 __m256i clipped_avx2(__m256i halves) {
  halves = _mm256_max_epi16(halves, _mm256_setzero_si256());
  return _mm256_slli_epi16(_mm256_min_epi16(halves, _mm256_set1_epi16(255 << 6)), 1);
}

// Declines rows that are shorter than two vectors.
AVX2 bool blend_rows_avx2(const uint8_t* rows, size_t stride, const int16_t* weights, size_t taps,
                          size_t size, bool clip, int16_t* out) {
  if (size < 32) return false;
  for (size_t next = 0; next < size; next += 32) {
    const size_t at = std::min(next, size - 32);
    __m256i sums[2] = {};
    for (size_t tap = 0; tap < taps; ++tap) {
      const auto* from = reinterpret_cast<const __m128i*>(rows + tap * stride + at);
      const __m256i weight = _mm256_set1_epi16(weights[tap]);
      for (int half = 0; half < 2; ++half) {
        const __m256i values = _mm256_slli_epi16(_mm256_cvtepu8_epi16(_mm_loadu_si128(from++)), 7);
        sums[half] = _mm256_add_epi16(sums[half], _mm256_mulhrs_epi16(values, weight));
      }
    }
    if (clip) sums[0] = clipped_avx2(sums[0]), sums[1] = clipped_avx2(sums[1]);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + at), sums[0]);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + at + 16), sums[1]);
  }
  return true;
}

// Makes two RGB pixels at a time, one in each half of a vector, from two taps at a time.
// `Pairs` is the number of pairs of taps, or 0 to take it from `pairs`.
template <size_t Pairs>
AVX2 void blend_rgb_avx2(const int16_t* row, const int32_t* first, const int16_t* weights,
                         size_t pairs, size_t count, bool clip, uint8_t* out) {
  const auto* weight = reinterpret_cast<const __m256i*>(weights);
  for (size_t x = 0; x < count; x += 2, out += 6) {
    const int16_t *left = row + 3 * first[x], *right = row + 3 * first[x + 1];
    __m256i sum = _mm256_setzero_si256();
    for (size_t pair = 0; pair < (Pairs ? Pairs : pairs); ++pair, left += 6, right += 6) {
      const __m256i values = _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(right),
                                                 reinterpret_cast<const __m128i*>(left));
      sum = _mm256_add_epi16(sum, _mm256_mulhrs_epi16(values, _mm256_loadu_si256(weight++)));
    }
    sum = _mm256_add_epi16(sum, _mm256_bsrli_epi128(sum, 6));
    if (clip) sum = clipped_avx2(sum);
    sum = _mm256_srli_epi16(_mm256_adds_epu16(sum, _mm256_set1_epi16(64)), 7);
    sum = _mm256_packus_epi16(sum, sum);
    const int32_t pixels[] = {_mm256_extract_epi32(sum, 0), _mm256_extract_epi32(sum, 4)};
    std::memcpy(out, pixels, 4);
    std::memcpy(out + 3, pixels + 1, 4);
  }
}

#endif

bool valid_axis(const Axis& axis) {
  return 0 <= axis.start && 0 < axis.length && axis.length <= axis.full && axis.full < 1 << 28 &&
         axis.start <= axis.full - axis.length && 0 < axis.output && axis.output <= axis.scaled &&
         axis.scaled < 1 << 28 && 0 <= axis.offset && axis.offset <= axis.scaled - axis.output;
}

}  // namespace

bool Transform::valid() const {
  return valid_axis(y) && valid_axis(x) && 0 < reduction && 8 % reduction == 0 &&
         kNearest <= interpolation && interpolation <= kLanczos;
}

void Filter::build(const Axis& axis, const Transform& transform) {
  const int64_t reduction = transform.reduction, crop_begin = axis.start / reduction;
  const int64_t crop_size = transform.reduced(axis.start + axis.length) - crop_begin;
  const double origin = double(axis.start) / reduction - crop_begin;
  const double step = double(axis.length) / reduction / axis.scaled;
  // Pillow stretches its filters by one step. A decoder's reduction has already blurred the image
  // like a box filter, so they are narrowed, such that a triangle gives the same variance in all.
  const double blurred = 0.5 - 0.5 / double(reduction * reduction);
  const double stretch = std::sqrt(std::max(1.0, step * step - blurred));
  const bool nearest = transform.interpolation == kNearest;
  const double radius = nearest ? 0.5 : stretch * double(transform.interpolation);
  const int one = transform.overshoots() ? 16384 : 32767;
  taps = std::min<int64_t>(std::ceil(2 * radius), crop_size);

  first.resize(axis.output);
  weights.resize(axis.output * taps);
  heights.resize(taps);
  for (int64_t i = 0; i < axis.output; ++i) {
    const int64_t place = axis.offset + (axis.reversed ? axis.output - 1 - i : i);
    const double center = origin + (place + 0.5) * step - 0.5;
    first[i] = std::clamp<int64_t>(std::floor(center - radius) + 1, 0, crop_size - taps);
    double total = 0, so_far = 0;
    for (size_t tap = 0; tap < taps; ++tap) {
      const double distance = std::abs(double(first[i] + tap) - center);
      total += heights[tap] = height_of(transform.interpolation, distance, stretch);
    }
    int given = 0;  // Rounding the running sum keeps the total exact.
    for (size_t tap = 0; tap < taps; ++tap) {
      so_far += heights[tap];
      given += weights[i * taps + tap] = int(std::floor(so_far / total * one + 0.5)) - given;
    }
  }

  const auto [low, high] = std::minmax({first.front(), first.back()});
  begin = crop_begin + low, size = high - low + taps;
  for (int32_t& pixel : first) pixel -= low;
  first.push_back(0);  // The spare one lets results be made in twos.
}

Resizer::Resizer(size_t channels, bool vectorize) : channels_(channels), avx2_(vectorize) {
#ifdef AVX2
  avx2_ &= __builtin_cpu_supports("avx2") != 0;
#endif
}

void Resizer::prepare(const Transform& transform) {
  transform_ = transform;
  y_.build(transform.y, transform);
  x_.build(transform.x, transform);
}

void Resizer::resize(const Pixels& pixels, uint8_t* out) {
  const size_t height = transform_.y.output, width = transform_.x.output, pairs = (x_.taps + 1) / 2;
  blended_.resize(x_.size * channels_ + kSlack);
  row_.resize(width * channels_ + kSlack);
  paired_.assign((width + 1) / 2 * pairs * 16, 0);
  for (size_t x = 0; x < width; ++x)
    for (size_t tap = 0; tap < x_.taps; ++tap)
      std::fill_n(&paired_[(x / 2 * pairs + tap / 2) * 16 + x % 2 * 8 + tap % 2 * 3], 3,
                  x_.weights[x * x_.taps + tap]);

  const uint8_t* corner =
      pixels.data + (y_.begin - pixels.top) * pixels.stride + (x_.begin - pixels.left) * channels_;
  for (size_t y = 0; y < height; ++y) {
    blend_rows(corner + y_.first[y] * pixels.stride, pixels.stride, &y_.weights[y * y_.taps]);
    blend_columns();
    if (!transform_.transposed) {
      std::memcpy(out + y * width * channels_, row_.data(), width * channels_);
      continue;
    }
    for (size_t x = 0; x < width; ++x)
      for (size_t c = 0; c < channels_; ++c)
        out[(x * height + y) * channels_ + c] = row_[x * channels_ + c];
  }
}

void Resizer::blend_rows(const uint8_t* rows, size_t stride, const int16_t* weights) {
  const size_t size = x_.size * channels_;
  const bool clip = transform_.overshoots();
  int16_t* out = blended_.data();
#ifdef AVX2
  if (avx2_ && blend_rows_avx2(rows, stride, weights, y_.taps, size, clip, out)) return;
#endif
  std::fill_n(out, size, 0);
  for (size_t tap = 0; tap < y_.taps; ++tap, rows += stride) {
    const int16_t weight = weights[tap];
    for (size_t i = 0; i < size; ++i) out[i] += weigh(rows[i] << 7, weight);
  }
  if (clip) std::transform(out, out + size, out, clipped);
}

void Resizer::blend_columns() {
  const size_t width = x_.first.size() - 1, taps = x_.taps, channels = channels_;
  const bool clip = transform_.overshoots();
#ifdef AVX2
  if (avx2_ && channels == 3) {
    constexpr decltype(&blend_rgb_avx2<0>) kKernels[] = {blend_rgb_avx2<0>, blend_rgb_avx2<1>,
                                                         blend_rgb_avx2<2>, blend_rgb_avx2<3>};
    const size_t pairs = (taps + 1) / 2;
    return kKernels[pairs < 4 ? pairs : 0](blended_.data(), x_.first.data(), paired_.data(), pairs,
                                           width, clip, row_.data());
  }
#endif
  for (size_t x = 0; x < width; ++x) {
    const int16_t *from = &blended_[x_.first[x] * channels], *weights = &x_.weights[x * taps];
    for (size_t c = 0; c < channels; ++c) {
      int sum = 0;
      for (size_t tap = 0; tap < taps; ++tap) sum += weigh(from[tap * channels + c], weights[tap]);
      row_[x * channels + c] = to_level(clip ? clipped(sum) : sum);
    }
  }
}

}  // namespace feedline
