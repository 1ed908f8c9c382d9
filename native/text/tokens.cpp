#include "tokens.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>

namespace feedline {

void number_segments(Offsets ends, Offsets cuts, size_t length, std::span<int64_t> segments,
                     std::span<int64_t> positions) {
  bool sound = !ends.empty() && !cuts.empty() && cuts.front() >= 0 && cuts.back() <= ends.back() &&
               length > 0 && segments.size() / length == cuts.size() - 1 &&
               positions.size() == segments.size();
  for (size_t pack = 0; sound && pack + 1 < cuts.size(); ++pack)
    sound = cuts[pack] <= cuts[pack + 1] && uint64_t(cuts[pack + 1] - cuts[pack]) <= length;
  if (!sound) throw std::out_of_range("a pack lies outside its buffer");

  auto end = ends.begin();
  for (size_t pack = 0; pack + 1 < cuts.size(); ++pack) {
    int64_t *segment = segments.data() + pack * length, *position = positions.data() + pack * length;
    for (int64_t item = cuts[pack], number = 1; item < cuts[pack + 1]; ++number) {
      while (*end <= item) ++end;  // The last end lies beyond every item.
      const int64_t size = std::min(*end, cuts[pack + 1]) - item;
      std::iota(position, position + size, int64_t{0});
      segment = std::fill_n(segment, size, number);
      position += size;
      item += size;
    }
    const size_t padding = length - (cuts[pack + 1] - cuts[pack]);
    std::fill_n(segment, padding, 0);
    std::fill_n(position, padding, 0);
  }
}

}  // namespace feedline
