#include "jpeg.h"

#ifdef FEEDLINE_LIBJPEG

#include <csetjmp>
#include <cstdio>

// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#define QUOTED(text) #text
#define AS_TEXT(macro) QUOTED(macro)

namespace feedline {
namespace {

using namespace std::string_view_literals;

constexpr int kMostScans = 500;  // Each scan of a progressive file costs a pass over the image.
// Colours are interpolated differently at the edge of a crop, so it is decoded this much wider.
constexpr int64_t kMargin = 4;

// One use of the library, whose errors arrive by `longjmp`.
struct Session : jpeg_decompress_struct {
  jpeg_error_mgr errors;
  jpeg_progress_mgr monitor{};
  std::jmp_buf escape;
  char message[JMSG_LENGTH_MAX];

  Session() : jpeg_decompress_struct{} {
    err = jpeg_std_error(&errors);
    errors.error_exit = fail;
    errors.emit_message = [](j_common_ptr self, int level) {
      // After these warnings the library goes on with made-up pixels.
      const int code = self->err->msg_code;
      if (level < 0 && (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
                        code == JWRN_JPEG_EOF || code == JWRN_MUST_RESYNC))
        fail(self);
    };
    monitor.progress_monitor = [](j_common_ptr self) {
      if (of(self).input_scan_number > kMostScans) of(self).refuse("it has too many scans");
    };
  }
  ~Session() { jpeg_destroy_decompress(this); }

  // Reads the header and calls `work`, which must hold no object with a destructor. False on error.
  template <class Work>
  NOINLINE bool read(Bytes file, Work work) {
    if (setjmp(escape)) return false;
    jpeg_create_decompress(this);
    progress = &monitor;
    jpeg_mem_src(this, reinterpret_cast<const uint8_t*>(file.data()), file.size());
    jpeg_save_markers(this, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(this, TRUE);
    work();
    return true;
  }
  [[noreturn]] void refuse(const char* reason) {
    std::snprintf(message, sizeof message, "%s", reason);
    std::longjmp(escape, 1);
  }

 private:
  static Session& of(j_common_ptr self) {
    return *static_cast<Session*>(reinterpret_cast<j_decompress_ptr>(self));
  }
  static void fail(j_common_ptr self) {
    self->err->format_message(self, of(self).message);
    std::longjmp(of(self).escape, 1);
  }
};

constexpr int kUnstated = -1, kUnclear = 0;

// The orientation in the first directory of an EXIF block, which is laid out like a TIFF file.
int exif_orientation(Bytes tiff) {
  if (tiff.size() < 8 || !(tiff.starts_with("II*\0"sv) || tiff.starts_with("MM\0*"sv)))
    return kUnclear;
  const auto number = [&](size_t at, size_t size) {
    uint64_t value = 0;
    for (size_t i = 0; i < size; ++i)
      value = value << 8 | uint8_t(tiff[at + (tiff[0] == 'M' ? i : size - 1 - i)]);
    return value;
  };
  const uint64_t directory = number(4, 4);
  if (directory + 2 > tiff.size()) return kUnclear;
  const uint64_t end = directory + 2 + 12 * number(directory, 2);
  if (end > tiff.size()) return kUnclear;
  for (size_t entry = directory + 2; entry < end; entry += 12) {
    if (number(entry, 2) != 0x0112) continue;
    const bool one_short = number(entry + 2, 2) == 3 && number(entry + 4, 4) == 1;
    const uint64_t value = number(entry + 8, 2);
    return !one_short ? kUnclear : 1 <= value && value <= 8 ? value : 1;
  }
  return kUnstated;
}

int orientation_in(jpeg_saved_marker_ptr marker) {
  bool in_xmp = false;
  for (; marker; marker = marker->next) {
    const Bytes block(reinterpret_cast<const char*>(marker->data), marker->data_length);
    const int stated =
        block.starts_with("Exif\0\0"sv) ? exif_orientation(block.substr(6)) : kUnstated;
    if (stated != kUnstated) return stated;
    in_xmp |= block.find("tiff:Orientation") != Bytes::npos;
  }
  return in_xmp ? kUnclear : 1;
}

}  // namespace

const char* libjpeg_version() { return AS_TEXT(LIBJPEG_TURBO_VERSION); }

JpegHeader read_jpeg_header(Bytes file) {
  Session jpeg;
  if (!file.starts_with("\xFF\xD8\xFF") || !jpeg.read(file, [] {})) return {};
  // Decoding stops at the bottom of the crop, so a file that is cut short must be noticed here.
  const bool complete =
      file.substr(file.size() - jpeg.src->bytes_in_buffer).rfind("\xFF\xD9") != Bytes::npos;
  const bool plain = jpeg.data_precision == 8 && !jpeg.arith_code &&
                     (jpeg.num_components == 1 || jpeg.jpeg_color_space == JCS_YCbCr);
  const int orientation = orientation_in(jpeg.marker_list);
  if (!complete || !plain || orientation == kUnclear) return {};
  return {jpeg.image_height, jpeg.image_width, orientation};
}

std::string JpegDecoder::decode(Bytes file, const Transform& transform, uint8_t* out) {
  resizer_.prepare(transform);
  const Filter &y = resizer_.y(), &x = resizer_.x();
  const int64_t top = y.begin, bottom = y.begin + y.size;
  JDIMENSION left = std::max<int64_t>(x.begin - kMargin, 0);
  JDIMENSION width =
      std::min(x.begin + x.size + kMargin, transform.reduced(transform.x.full)) - left;

  Session jpeg;
  size_t stride = 0;
  const bool decoded = jpeg.read(file, [&] {
    if (jpeg.image_height != transform.y.full || jpeg.image_width != transform.x.full)
      jpeg.refuse("its size changed");
    jpeg.out_color_space = channels_ == 1 ? JCS_GRAYSCALE : channels_ == 3 ? JCS_RGB : JCS_EXT_RGBA;
    jpeg.scale_num = 1, jpeg.scale_denom = transform.reduction;
    jpeg_start_decompress(&jpeg);
    jpeg_crop_scanline(&jpeg, &left, &width);  // It widens the range to whole blocks.
    jpeg_skip_scanlines(&jpeg, top);
    stride = width * channels_;
    pixels_.reserve(stride * (bottom - top));
    while (jpeg.output_scanline < bottom) {
      JSAMPROW rows[16];
      const int64_t row = jpeg.output_scanline, count = std::min<int64_t>(16, bottom - row);
      for (int64_t i = 0; i < count; ++i) rows[i] = pixels_.data() + (row + i - top) * stride;
      if (!jpeg_read_scanlines(&jpeg, rows, count)) jpeg.refuse("it ends early");
    }
  });
  if (!decoded) return jpeg.message;
  resizer_.resize({pixels_.data(), stride, top, left}, out);
  return {};
}

}  // namespace feedline

#else

namespace feedline {

const char* libjpeg_version() { return nullptr; }
JpegHeader read_jpeg_header(Bytes) { return {}; }
std::string JpegDecoder::decode(Bytes, const Transform&, uint8_t*) { return "no libjpeg-turbo"; }

}  // namespace feedline

#endif
