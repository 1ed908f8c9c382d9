#include "../example/example.h"

#include "check.h"

using namespace feedline;

// Only one kind of value is ever in use.
std::string bytes_of(const FeatureValues& feature) {
  std::string bytes;
  for (const auto part :
       {std::as_bytes(feature.floats.view()), std::as_bytes(feature.integers.view())})
    for (const std::byte byte : part) bytes += static_cast<char>(byte);
  for (size_t i = 0; i < feature.strings.size(); ++i) (bytes += feature.strings[i]) += ',';
  return bytes;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  const Input input(bytes, size);
  const int64_t cut = std::min<size_t>(input.cut, input.data.size()), end = input.data.size();
  // The first record is the model for a stencil and an outline. Those and the lookup are tried on
  // the same bytes with one bit changed, and on a record that has nothing to do with it.
  const std::string data = [&] {
    std::string twice = std::string(input.data) + std::string(input.data) + std::string(16, 0);
    if (cut < end) twice[end + cut] ^= static_cast<char>(1 << (input.flags >> 5));
    return twice;
  }();
  const int64_t model_end = size % 2 ? end : cut;
  const int64_t starts[] = {0, 0, end, 0, cut, 0},
                ends[] = {model_end, end, 2 * end, cut, end, end};
  const Spans records{data, starts, ends};

  std::vector<FeatureKey> keys = survey_examples(records).keys;
  if (!keys.empty() && input.flags & 2) keys[0].kind = static_cast<Kind>(input.flags >> 2 & 3);
  if (!keys.empty() && input.flags & 16) keys.pop_back();
  const ParsedExamples parsed = parse_examples(records, keys, input.flags & 1);

  // A record gives the same after others as alone, where it has no model.
  std::vector<std::string> values(keys.size());
  for (size_t i = 0, faults = 0; i < records.size(); ++i) {
    const Spans one{data, records.starts.subspan(i, 1), records.ends.subspan(i, 1)};
    const ParsedExamples alone = parse_examples(one, keys, input.flags & 1);
    const bool faulty = faults < parsed.faults.size() && parsed.faults[faults].record == i;
    check(faulty == !alone.faults.empty());
    faults += faulty;
    for (size_t k = 0; k < keys.size(); ++k) {
      check(faulty || keys[k].sequence ||
            alone.features[k].counts[0] == parsed.features[k].counts[i]);
      values[k] += bytes_of(alone.features[k]);
    }
  }
  for (size_t k = 0; k < keys.size(); ++k) check(values[k] == bytes_of(parsed.features[k]));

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
