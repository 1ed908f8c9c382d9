#include "../media/tar.h"

#include <cstdio>
#include <string>

#include "check.h"

using namespace feedline;

namespace {

// Checksums are hard to hit by chance, so each line becomes an entry: a type, a fault, then its
// name and content with a tab between.
std::string archive_of(Bytes text) {
  std::string archive;
  for (size_t end; (end = text.find('\r')) != Bytes::npos; text.remove_prefix(end + 1)) {
    if (end < 2) continue;
    const Bytes line = text.substr(2, end - 2), name = line.substr(0, line.find('\t'));
    const Bytes content = line.substr(std::min(name.size() + 1, line.size()));
    std::string header(512, 0);
    name.copy(header.data(), 100);
    std::snprintf(&header[124], 12, "%011o", unsigned(content.size()));
    if (text[1] == 's') content.copy(&header[124], 12);
    if (text[1] == 'p') header.replace(257, 5, "ustar"), content.copy(&header[345], 155);
    header.replace(148, 8, 8, ' ')[156] = text[0];
    unsigned sum = text[1] == 'c';
    for (const char byte : header) sum += uint8_t(byte);
    std::snprintf(&header[148], 8, "%06o", sum);
    if (text[1] == 'Z') archive.append(512 * content.size(), 0).append(512 * 16, 0);
    archive.append(text[1] == 'z' ? std::string(512, 0) : header).append(content);
    archive.resize((archive.size() + 511) / 512 * 512);
  }
  return archive.append(text);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  const Input input(bytes, size);
  const std::string archive = archive_of(input.data);
  const auto scan = [&](Bytes data, bool final) {
    return scan_samples(data, {final, (input.flags & 1) != 0, SIZE_MAX, 4096u << input.flags / 32});
  };
  const Frames whole = scan(archive, true);
  const Frames part = scan(Bytes(archive).substr(0, input.cut * 64), false);
  check(whole.consumed <= archive.size() && part.size() <= whole.size());
  for (size_t i = 0; i < part.size(); ++i)
    check(part.starts[i] == whole.starts[i] && part.ends[i] == whole.ends[i]);
  for (size_t i = 0; i < part.damaged.size(); ++i) check(part.damaged[i] == whole.damaged.at(i));

  const SampleFiles files = list_files({archive, whole.starts.view(), whole.ends.view()});
  check(files.keys.size() == whole.size());
  for (size_t i = 0; i < files.samples.size(); ++i)
    check(files.starts[i] <= files.ends[i] && files.ends[i] <= whole.ends[files.samples[i]]);
  return 0;
}
