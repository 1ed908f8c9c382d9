// WebDataset shards: tar archives in which neighbouring files with one stem make a sample.
#pragma once

#include <string>
#include <vector>

#include "../common/frames.h"

namespace feedline {

// Each sample, from its first header to the end of its last file's padding. A header that fails
// its checksum is `Damage::LengthCrc`, and costs the sample that it follows or interrupts. More
// zeros than end an archive, where a header is due, are `Damage::PayloadCrc`.
Frames scan_samples(Bytes data, const Scan& scan);

struct SampleFiles {
  Packed keys;                          // of each sample
  std::vector<std::string> extensions;  // the distinct ones, in lower case
  // For each file: its sample, its extension's number, and its content. A link's starts at -1.
  Buffer<int64_t> samples, kinds, starts, ends;
};

// The files of samples that `scan_samples` found intact.
SampleFiles list_files(const Spans& samples);

}  // namespace feedline
