// Decoding just the part and scale of a JPEG that a crop needs, through libjpeg-turbo.
//
// Pillow, which has the same library inside, decodes every JPEG that is declined here. A build
// without libjpeg-turbo declines them all.
#pragma once

#include <string>

#include "../common/buffer.h"
#include "resize.h"

namespace feedline {

// The library's version, or null in a build without it.
const char* libjpeg_version();

struct JpegHeader {
  int64_t height = 0, width = 0;
  int64_t orientation = 0;  // EXIF's, from 1 to 8
};

// All zeros unless this is a complete 8-bit JPEG in grey or colour with a plain orientation.
JpegHeader read_jpeg_header(Bytes file);

class JpegDecoder {
 public:
  explicit JpegDecoder(size_t channels) : channels_(channels), resizer_(channels) {}
  // Writes the result to `out`. Returns what is wrong with the file, or nothing.
  std::string decode(Bytes file, const Transform& transform, uint8_t* out);

 private:
  size_t channels_;
  Resizer resizer_;
  Buffer<uint8_t> pixels_;
};

}  // namespace feedline
