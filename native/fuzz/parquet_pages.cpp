#include <string>

#include "../parquet/pages.h"
#include "check.h"

using namespace feedline;
using namespace feedline::parquet;

// Reads a column chunk twice side by side, and gives the first one's values and validity.
static std::string decode(const Input& input, size_t step) {
  const size_t width = input.flags & 1 ? 4 : 8, rows = input.cut;
  std::vector<Column> columns(2);
  for (Column& column : columns)
    column.end = input.data.size(), column.width = width, column.nullable = input.flags & 2;
  const Codec codec = input.flags & 4 ? kUncompressed : input.flags & 8 ? kSnappy : kZstd;
  PageDecoder decoder(std::move(columns), codec, rows);

  std::vector<char> made;
  Source source;
  source.read = [&](uint64_t start, size_t size, char* to) {
    check(start + size <= input.data.size());
    input.data.copy(to, size, start);
  };
  // It stands in for the library, and takes only Snappy's short literals.
  source.decompress = [&](Bytes compressed, size_t size) {
    std::string text;
    Reader in(compressed);
    for (in.varint(); !in.done();) text += in.take(1 + in.fixed<uint8_t>() / 4);
    require(text.size() == size);
    made = std::vector<char>(text.begin(), text.end());
    return Bytes(made.data(), size);
  };
  // A sum of bytes stands in for the CRC, since the fuzzer can hit that.
  source.crc32 = [](std::initializer_list<Bytes> parts) {
    uint8_t sum = 0;
    for (const Bytes part : parts)
      for (const char byte : part) sum += byte;
    return sum;
  };

  std::string result;
  for (size_t row = 0; row < rows; row += step) {
    const size_t count = std::min(step, rows - row);
    std::vector<char> first(count * width), second(count * width);
    const std::span<char> outputs[] = {first, second};
    const auto bitmaps = decoder.read(count, outputs, source);
    check(first == second);
    for (size_t i = 0; i < count; ++i) {
      result.append(&first[i * width], width);
      result += !bitmaps[0].size() || bitmaps[0][i / 8] >> i % 8 & 1 ? '1' : '0';
    }
  }
  return result;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const Input input(data, size);
  try {
    check(decode(input, 1 + (input.flags >> 4)) == decode(input, 256));
  } catch (const Declined&) {
  }
  return 0;
}
