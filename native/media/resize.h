// Crop, antialiased resize, flip and transposition of 8-bit pixels, in one step.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace feedline {

// The pixels [start, start + length) of an image's axis are resized to `scaled` pixels. Of those,
// only [offset, offset + output) are made.
struct Axis {
  int64_t full;  // the image's size
  int64_t start, length;
  int64_t scaled, offset, output;
  int64_t reversed;
};

// Pillow's filters, in the order of `feedline.media.geometry.INTERPOLATIONS`. Each number but the
// first is also the filter's radius.
enum Interpolation : int64_t { kNearest, kBilinear, kBicubic, kLanczos };

// What to make of one image. Its axes are those of the stored pixels, before any EXIF rotation.
// `feedline.media.geometry.transform_for` gives these numbers, in this order.
struct Transform {
  Axis y, x;
  int64_t transposed;  // whether y becomes the result's horizontal axis
  int64_t reduction;   // the decoder shrinks the image by this factor: 1, 2, 4 or 8
  Interpolation interpolation;

  bool valid() const;
  // Whether the filter has negative weights, so that sums can leave the range of grey levels.
  bool overshoots() const { return interpolation >= kBicubic; }
  int64_t reduced(int64_t size) const { return (size + reduction - 1) / reduction; }
};

// A part of the reduced image, whose first pixel is at (top, left).
struct Pixels {
  const uint8_t* data;
  size_t stride;
  int64_t top, left;
};

// Each result along one axis is a weighted sum of `taps` consecutive pixels.
struct Filter {
  int64_t begin, size;  // the reduced pixels that the results are made of
  size_t taps;
  std::vector<int32_t> first;    // of each result's pixels, counted from `begin`
  std::vector<int16_t> weights;  // in 32,768ths, or in 16,384ths if the filter overshoots
  std::vector<double> heights;   // one result's weights, before they are rounded

  void build(const Axis& axis, const Transform& transform);
};

// All sums are integers, so every processor gives the same pixels. It keeps its buffers for reuse.
class Resizer {
 public:
  explicit Resizer(size_t channels, bool vectorize = true);
  // Builds the filters, which then tell which pixels are needed.
  void prepare(const Transform& transform);
  const Filter& y() const { return y_; }
  const Filter& x() const { return x_; }
  // `pixels` must cover the filters' ranges, and `out` have room for the result.
  void resize(const Pixels& pixels, uint8_t* out);

 private:
  void blend_rows(const uint8_t* rows, size_t stride, const int16_t* weights);
  void blend_columns();

  size_t channels_;
  bool avx2_;
  Transform transform_{};
  Filter y_, x_;
  std::vector<int16_t> blended_;  // one row after the vertical pass, in 128ths of a grey level
  std::vector<int16_t> paired_;   // the weights of `x_`, laid out like two RGB pixels to a vector
  std::vector<uint8_t> row_;      // one row of the result
};

}  // namespace feedline
