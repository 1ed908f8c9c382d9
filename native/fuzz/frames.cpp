#include <string>

#include "check.h"

using namespace feedline;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  Input input(bytes, size);
  const Frames lines = scan_both_ways(input, [&](Bytes data, const Scan& scan) {
    return scan_lines(data, scan, input.flags & 4 ? '\r' : '\n', input.flags & 8);
  });
  check(pack({input.data, lines.starts.view(), lines.ends.view()}).size() == lines.size());
  scan_both_ways(input, scan_records);

  // Checksums are hard to hit by chance, so also frame each line, and damage some of the frames.
  std::string file;
  for (size_t i = 0; i < lines.size(); ++i) {
    const Bytes line = input.data.substr(lines.starts[i], lines.ends[i] - lines.starts[i]);
    std::string record =
        std::string(kRecordHeader, 0) + std::string(line) + std::string(kRecordFooter, 0);
    seal_record(reinterpret_cast<uint8_t*>(record.data()), line.size());
    if (line.size() > 1 && line[0] == 'x') record[uint8_t(line[1]) % record.size()] ^= 1;
    if (line.size() > 1 && line[0] == 'y') record.resize(uint8_t(line[1]) % record.size());
    file += record;
  }
  input.data = file;
  scan_both_ways(input, scan_records);
  return 0;
}
