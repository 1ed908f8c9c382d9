// Checks the code that differs between processors, on generated input: the hardware CRC against
// the table, and the vector CSV kernels by the fuzz target's checks. .ci/check-arm runs it.
#include <cinttypes>
#include <cmath>
#include <cstdio>
#include <random>
#include <string>

#include "../common/crc32c.h"
#include "../fuzz/check.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size);

using namespace feedline;

namespace {

std::mt19937_64 draw(0);

void check_crc() {
  check(crc32c_in_hardware() && crc32c("123456789") == 0xe3069283);
  std::string data;
  while (data.size() < 1000) {
    for (size_t start = 0; start < std::min<size_t>(data.size(), 9); ++start)
      check(crc32c(Bytes(data).substr(start)) == PortableCrc{}(Bytes(data).substr(start)));
    data.push_back(static_cast<char>(draw()));
  }
}

std::string random_cell() {
  const double value = (int64_t(draw()) / 0x1p63) * std::pow(10, int(draw() % 24) - 8);
  const int digits = draw() % 20;
  char cell[64] = "";
  switch (draw() % 8) {
    case 0: std::snprintf(cell, sizeof cell, "%.*e", digits, value); break;
    case 1: std::snprintf(cell, sizeof cell, "%.17g", value); break;
    case 2: std::snprintf(cell, sizeof cell, "%" PRId64, int64_t(draw()) >> draw() % 64); break;
    case 3:
      std::snprintf(cell, sizeof cell, "\"a,\"\"%.*s\"", digits, "\n12\r\n456, 8901234567");
      break;
    case 4:
      std::generate_n(cell, draw() % 4, [] { return "01.-e \",\\x\xff"[draw() % 11]; });
      break;
    default: std::snprintf(cell, sizeof cell, "%.*f", digits, value);
  }
  return cell;
}

void check_csv(int tables) {
  for (int table = 0; table < tables; ++table) {
    // Commas, with and without spaces, quotes and escapes.
    std::string input{char(1 | (table % 2 ? 0 : draw() & 0x70)), char(draw())};
    for (int row = draw() % 20; row > 0; --row)
      input +=
          random_cell() + "," + random_cell() + "," + random_cell() + (row % 3 ? "\n" : "\r\n");
    LLVMFuzzerTestOneInput(reinterpret_cast<const uint8_t*>(input.data()), input.size());
  }
}

}  // namespace

int main() {
  check_crc();
  check_csv(5000);
  std::puts("The CRC and CSV kernels agree with their portable versions.");
}
