#include "../text/text.h"

#include "../text/short_cells.h"
#include "../text/word_table.h"
#include "check.h"

using namespace feedline;

// Takes each byte of the data as the size of a text that starts there.
void check_cells(Bytes data) {
  const ShortCells cells = ShortCells::like([](Bytes text) {
    ShortCells::Cell cell{};
    std::ranges::copy(text, cell.begin());
    cell.back() = static_cast<char>(0x60 + text.size());
    return cell;
  });
  for (size_t at = 0; at < data.size(); ++at) {
    const Bytes text = data.substr(at, static_cast<uint8_t>(data[at]));
    ShortCells::Cell cell{};
    Bytes found;
    const bool written = cells.write(data, at, text.size(), cell.data());
    check(written == (text.size() < 16 && at + 16 <= data.size()));
    check(cells.read(cell.data(), found) == written);
    check(written ? found == text : cell == ShortCells::Cell{});
  }
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  const Input input(bytes, size);
  check_cells(input.data);
  const Frames sentences = scan_both_ways(input, [&](Bytes data, const Scan& scan) {
    return scan_sentences(data, scan, input.flags & 4 ? '\r' : '\n', input.flags & 8);
  });
  const Tokens tokens = split_words({input.data, sentences.starts.view(), sentences.ends.view()});
  const auto data = tokens.words.data.view();
  const Spans words = Spans::packed({reinterpret_cast<const char*>(data.data()), data.size()},
                                    tokens.words.offsets.view());

  for (size_t i = 0, word = 0; i < sentences.size(); ++i) {
    const Bytes text = input.data.substr(0, sentences.ends[i]), spaces = " \t\n\v\f\r";
    for (size_t at = sentences.starts[i];
         (at = text.find_first_not_of(spaces, at)) != Bytes::npos;) {
      const Bytes expected = text.substr(at, text.find_first_of(spaces, at) - at);
      check(word < words.size() && words[word++] == expected);
      at += expected.size();
    }
    check(size_t(tokens.offsets[i + 1]) == word);
  }

  const size_t known = words.size() / 2;
  const WordTable table({words.data, words.starts.first(known), words.ends.first(known)});
  std::vector<int64_t> found(words.size());
  table.find_all(words, {}, WordTable::kAbsent, found.data());
  for (size_t i = 0; i < words.size(); ++i) {
    check(!words[i].empty() && found[i] == table.find(words[i]));
    check(found[i] < 0 ? i >= known : words[found[i]] == words[i]);
  }

  WordTable counter(Spans{});
  counter.count(words, {}, {});
  const auto [distinct, counts] = counter.counted(1);
  int64_t total = 0;
  for (size_t i = 0; i < distinct.size(); ++i) {
    check(counter.find(distinct[i]) == int64_t(i));
    total += counts[i];
  }
  check(size_t(total) == words.size());
  return 0;
}
