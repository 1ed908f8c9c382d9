#include <array>
#include <cstdio>
#include <vector>

#include "../media/jpeg.h"
#include "check.h"

// clang-format off
#include <jpeglib.h>
// clang-format on

using namespace feedline;

namespace {

using Settings = std::array<uint8_t, 18>;

// A fuzzer would not find a JPEG by chance, so the input damages a sound one.
std::string sound_jpeg(const Settings& given, Bytes exif) {
  jpeg_compress_struct jpeg;
  jpeg_error_mgr errors;
  jpeg.err = jpeg_std_error(&errors);
  jpeg_create_compress(&jpeg);
  uint8_t* file = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&jpeg, &file, &size);
  jpeg.image_height = 1 + given[0] % 80, jpeg.image_width = 1 + given[1] % 80;
  jpeg.input_components = given[2] & 1 ? 1 : 3;
  jpeg.in_color_space = given[2] & 1 ? JCS_GRAYSCALE : JCS_RGB;
  jpeg_set_defaults(&jpeg);
  jpeg.comp_info->h_samp_factor = given[2] & 2 ? 1 : 2;
  jpeg.comp_info->v_samp_factor = given[2] & 4 ? 1 : 2;
  jpeg.restart_interval = given[2] & 8 ? 3 : 0;
  if (given[2] & 16) jpeg_simple_progression(&jpeg);
  jpeg_start_compress(&jpeg, TRUE);
  jpeg_write_marker(&jpeg, JPEG_APP0 + 1, reinterpret_cast<const uint8_t*>(exif.data()),
                    exif.size());
  for (uint8_t row[240], *rows = row; jpeg.next_scanline < jpeg.image_height;) {
    for (size_t i = 0; i < sizeof row; ++i) row[i] = i * i * (jpeg.next_scanline + 1) / 16;
    jpeg_write_scanlines(&jpeg, &rows, 1);
  }
  jpeg_finish_compress(&jpeg);
  jpeg_destroy_compress(&jpeg);
  std::string result(file, file + size);
  std::free(file);
  return result;
}

Axis axis_of(int64_t full, const uint8_t* given, const uint8_t* window) {
  const int64_t start = given[0] % full, length = 1 + given[1] % (full - start);
  const int64_t scaled = 1 + given[2] % 96, offset = window[0] % scaled;
  return {full, start, length, scaled, offset, 1 + window[1] % (scaled - offset), given[3] & 1};
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  if (size < sizeof(Settings)) return 0;
  const auto given = load<Settings>(bytes);
  Bytes rest(reinterpret_cast<const char*>(bytes) + given.size(), size - given.size());
  const Bytes exif = rest.substr(0, given[3]);
  std::string file = sound_jpeg(given, exif);
  for (rest.remove_prefix(exif.size()); rest.size() >= 3; rest.remove_prefix(3))
    file[load<uint16_t>(rest.data()) % file.size()] = rest[2];

  const JpegHeader header = read_jpeg_header(file);
  if (!header.orientation || header.height * header.width > 1 << 16) return 0;
  const Transform transform{axis_of(header.height, &given[4], &given[14]),
                            axis_of(header.width, &given[8], &given[16]), given[12] & 1,
                            1 << given[12] / 64, Interpolation(given[12] / 2 % 4)};
  check(transform.valid() && header.orientation <= 8);
  const size_t channels = std::array{1, 3, 3, 4}[given[13] % 4];
  std::vector<uint8_t> result(transform.y.output * transform.x.output * channels);
  JpegDecoder(channels).decode(file, transform, result.data());

  // The vector and the plain resize must agree to the bit.
  const size_t stride = transform.reduced(header.width) * channels;
  std::vector<uint8_t> pixels(transform.reduced(header.height) * stride), plain = result;
  for (size_t i = 0; i < pixels.size(); ++i) pixels[i] = file[file.size() - 1 - i % file.size()];
  for (const bool vectorize : {true, false}) {
    Resizer resizer(channels, vectorize);
    resizer.prepare(transform);
    resizer.resize({pixels.data(), stride, 0, 0}, vectorize ? result.data() : plain.data());
  }
  check(result == plain);
  return 0;
}
