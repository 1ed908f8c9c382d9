#include "../example.h"

#include "check.h"

using namespace feedline;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  const Input input(bytes, size);
  const int64_t cut = std::min<size_t>(input.cut, input.data.size()), end = input.data.size();
  // Twins make a stencil, which is then tried on the same bytes with one of them changed.
  std::string data = std::string(input.data) + std::string(input.data);
  if (cut < end) data[end + cut] ^= static_cast<char>(1 << (input.flags >> 5));
  const int64_t starts[] = {0, 0, end, 0, cut, 0}, ends[] = {end, end, 2 * end, cut, end, end};
  const Spans records{data, starts, ends};

  std::vector<FeatureKey> keys = survey_examples(records).keys;
  if (!keys.empty() && input.flags & 2) keys[0].kind = static_cast<Kind>(input.flags >> 2 & 3);
  if (!keys.empty() && input.flags & 16) keys.pop_back();
  const ParsedExamples parsed = parse_examples(records, keys, input.flags & 1);

  // A record gives the same after others as alone, where no stencil is made.
  for (size_t i = 0, faults = 0; i < records.size(); ++i) {
    const Spans one{data, records.starts.subspan(i, 1), records.ends.subspan(i, 1)};
    const ParsedExamples alone = parse_examples(one, keys, input.flags & 1);
    const bool faulty = faults < parsed.faults.size() && parsed.faults[faults].record == i;
    check(faulty == !alone.faults.empty());
    faults += faulty;
    for (size_t k = 0; k < keys.size() && !faulty; ++k)
      check(keys[k].sequence || alone.features[k].counts[0] == parsed.features[k].counts[i]);
  }

  // Python trusts the counts to describe the values exactly.
  for (size_t i = 0; i < keys.size(); ++i) {
    const FeatureValues& feature = parsed.features[i];
    const auto total = [](const Buffer<int32_t>& counts) {
      size_t sum = 0;
      for (const int32_t count : counts.view()) sum += std::max(count, 0);
      return sum;
    };
    check((keys[i].sequence ? feature.steps : feature.counts).size() == records.size());
    check(!keys[i].sequence || total(feature.steps) == feature.counts.size());
    check(total(feature.counts) ==
          feature.floats.size() + feature.integers.size() + feature.strings.size());
  }
  return 0;
}
