#include "../text.h"

#include "check.h"

using namespace feedline;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  const Input input(bytes, size);
  const Frames sentences = scan_both_ways(input, [&](Bytes data, const Scan& scan) {
    return scan_sentences(data, scan, input.flags & 4 ? '\r' : '\n', input.flags & 8);
  });
  const Tokens tokens = split_words({input.data, sentences.starts.view(), sentences.ends.view()});
  const auto data = tokens.words.data.view();
  const Spans words = Spans::packed({reinterpret_cast<const char*>(data.data()), data.size()},
                                    tokens.words.offsets.view());

  const size_t known = words.size() / 2;
  const WordTable table({words.data, words.starts.first(known), words.ends.first(known)});
  const Buffer<int64_t> found = table.find_all(words, WordTable::kAbsent);
  for (size_t i = 0; i < words.size(); ++i) {
    check(!words[i].empty() && found[i] == table.find(words[i]));
    check(found[i] < 0 ? i >= known : words[found[i]] == words[i]);
  }
  return 0;
}
