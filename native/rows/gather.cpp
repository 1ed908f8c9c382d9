#include "gather.h"

#include <numeric>
#include <stdexcept>
#include <string>

#include "../common/short_strings.h"

namespace feedline {
namespace {

void require(bool condition) {
  if (!condition) throw std::out_of_range("the index or the parts do not fit the rotations");
}

// Memory gives cache lines several times as fast in order as at random.
void warm(const void* data, size_t size) {
  const auto* bytes = static_cast<const volatile char*>(data);
  for (size_t at = 0; at < size; at += 64) static_cast<void>(bytes[at]);
}

}  // namespace

Gather::Gather(Offsets index, std::span<const Rotation> rotations) : rotations_(rotations) {
  for (const auto [parts, length, share, first, count] : rotations) {
    require(share && length % share == 0 && uint64_t{first} + count <= uint64_t{parts} * length);
    starts_.push_back(starts_.back() + count);
    first_parts_.push_back(static_cast<uint32_t>(lengths_.size()));
    lengths_.insert(lengths_.end(), parts, length);
  }
  places_.extend(index.size());
  if (index.size() <= starts_.back() / 2) {
    place_few(index);
  } else if (rotations.size() == 1 && rotations[0].parts == 1) {
    place_most(index, [first = rotations[0].first](uint32_t row) { return Place{0, first + row}; });
  } else {
    const Buffer<Place> all = all_places();
    place_most(index, [&](size_t row) { return all[row]; });
  }
}

void Gather::place_few(Offsets index) {
  Place* place = places_.data();
  const uint64_t rows = starts_.back();
  for (const uint64_t row : index) {
    require(row < rows);
    size_t which = 0;  // A binary search with no branch to mispredict.
    for (size_t left = rotations_.size(); left > 1; left -= left / 2)
      which += row >= starts_[which + left / 2] ? left / 2 : 0;
    const Rotation& rotation = rotations_[which];
    const auto at = static_cast<uint32_t>(row - starts_[which] + rotation.first);
    const uint32_t turn = rotation.share == 1 ? at : at / rotation.share;
    const uint32_t round = turn / rotation.parts;
    *place++ = {first_parts_[which] + turn % rotation.parts, at - (turn - round) * rotation.share};
  }
}

// Listing every row's place in order takes no search and no division.
Buffer<Gather::Place> Gather::all_places() const {
  Buffer<Place> all;
  all.reserve(starts_.back());
  for (size_t which = 0; which < rotations_.size(); ++which) {
    const auto [parts, length, share, first, count] = rotations_[which];
    if (!count) continue;
    const uint32_t lowest = first_parts_[which];
    uint32_t part = first / share % parts, taken = first % share;
    uint32_t turn_start = first / share / parts * share;
    for (Place& place : std::span(all.extend(count), count)) {
      place = {lowest + part, turn_start + taken};
      if (++taken < share) continue;
      taken = 0;
      if (++part == parts) part = 0, turn_start += share;
    }
  }
  return all;
}

// Shuffle windows follow one another, so a step needs only its own window in the cache.
template <class PlaceOf>
void Gather::place_most(Offsets index, PlaceOf place_of) {
  constexpr size_t kStep = 4096;
  const uint64_t rows = starts_.back();
  for (uint64_t start = 0, reached = 0; start < index.size(); start += kStep) {
    const size_t stop = std::min<size_t>(start + kStep, index.size());
    uint64_t reach = reached;
    for (size_t i = start; i < stop; ++i) {
      const uint64_t row = index[i];
      require(row < rows);
      reach = std::max(reach, row + 1);
      places_[i] = place_of(row);
    }
    steps_.push_back({places_.view().subspan(start, stop - start), stretches(reached, reach)});
    reached = reach;
  }
}

// Where rows [from, to) lie, in whole rounds.
std::vector<Gather::Stretch> Gather::stretches(uint64_t from, uint64_t to) const {
  std::vector<Stretch> found;
  size_t which = std::ranges::upper_bound(starts_, from) - starts_.begin() - 1;
  for (; from < to; from = starts_[++which]) {
    const auto [parts, length, share, first, count] = rotations_[which];
    if (!count) continue;
    const uint64_t round = uint64_t{parts} * share, shift = first - starts_[which];
    const uint64_t start = (from + shift) / round * share;
    const uint64_t stop = (std::min(to, starts_[which + 1]) + shift + round - 1) / round * share;
    for (uint32_t i = 0; i < parts; ++i)
      found.push_back({first_parts_[which] + i, start, stop - start});
  }
  return found;
}

Buffer<uint8_t> Gather::fixed(std::span<const ColumnPart> parts, size_t row_size) const {
  require(parts.size() == lengths_.size());
  std::vector<const char*> bases;
  for (size_t i = 0; i < parts.size(); ++i) {
    require(parts[i].data.size() == lengths_[i] * row_size);
    bases.push_back(parts[i].data.data());
  }
  Buffer<uint8_t> rows;
  with_size(row_size, [&](auto size) {
    uint8_t* out = rows.extend(places_.size() * size);
    const auto source = [size, bases = bases.data()](Place place) {
      return bases[place.part] + place.row * size;
    };
    const auto copy = [&](Place place) {
      copy_bytes(std::exchange(out, out + size), source(place), size);
    };
    if (size <= 64 && !steps_.empty()) {
      for (const auto& [places, reached] : steps_) {
        for (const auto [part, start, count] : reached)
          warm(bases[part] + start * size, count * size);
        for (const Place place : places) copy(place);
      }
      return;
    }
    // Rows that are large or far apart are asked for ahead of their turn.
    const auto places = places_.view();
    const size_t ahead = size <= 64 ? 32 : 12, reach = std::min<size_t>(size, 1024);
    size_t i = 0;
    for (; i + ahead < places.size(); ++i) {
      const char* const later = source(places[i + ahead]);
      for (size_t at = 0; at < reach; at += 64) PREFETCH(later + at);
      if (size > 16) PREFETCH(later + reach - 1);
      copy(places[i]);
    }
    for (const Place place : places.subspan(i)) copy(place);
  });
  return rows;
}

// Picking a row from columns would miss the cache for each value. So this reads the columns in
// order, and writes each row to its place.
void Gather::stack(std::span<const StackPart> parts, size_t row_size,
                   std::span<uint8_t> rows) const {
  require(parts.size() == lengths_.size() && places_.size() < kNowhere);
  require(rows.size() == places_.size() * row_size);
  const std::vector<Stretch> used = stretches(0, starts_.back());
  std::vector<size_t> shifts(parts.size());  // from a part's row to its entry in `targets`
  Buffer<uint32_t> targets;
  for (const auto [part, start, count] : used) {
    shifts[part] = targets.size() - start;
    targets.fill(count, kNowhere);
  }
  for (uint32_t i = 0; const auto [part, row] : places_.view())
    require(std::exchange(targets[shifts[part] + row], i++) == kNowhere);

  for (const auto [part, start, count] : used) {
    const uint32_t* const own = targets.data() + (shifts[part] + start);
    if (const Bytes* data = std::get_if<Bytes>(&parts[part])) {
      require(data->size() == lengths_[part] * row_size);
      scatter_rows(data->data() + start * row_size, count, row_size, own, count, rows.data());
    } else {
      Unstacked apart = std::get<Unstacked>(parts[part]);
      require(apart.count == lengths_[part] && apart.row_size() == row_size && apart.always_fits());
      apart.first += start, apart.count = count;
      apart.scatter(own, rows.data());
    }
  }
}

Packed Gather::strings(std::span<const ColumnPart> parts) const {
  require(parts.size() == lengths_.size());
  for (size_t i = 0; i < parts.size(); ++i) require(parts[i].offsets.size() == lengths_[i] + 1);
  size_t available = 0, rows_available = 1;
  for (size_t i = 0; i < parts.size(); ++i) {
    available += parts[i].offsets.back() - parts[i].offsets.front();
    rows_available += lengths_[i];
  }
  Packed packed;
  packed.data.reserve(std::min(available, (available / rows_available + 1) * places_.size()));
  packed.offsets.reserve(places_.size() + 1);
  if (steps_.empty()) append_strings(parts, places_.view(), packed);
  for (const auto& [places, reached] : steps_) {
    for (const auto [part, start, rows] : reached) {
      const auto& [data, bounds] = parts[part];
      warm(&bounds[start], rows * sizeof(int64_t));
      warm(data.data() + bounds[start], bounds[start + rows] - bounds[start]);
    }
    append_strings(parts, places, packed);
  }
  return packed;
}

// Finding a group of strings before moving any lets their cache misses overlap.
void Gather::append_strings(std::span<const ColumnPart> parts, std::span<const Place> left,
                            Packed& packed) {
  constexpr size_t kGroup = 256;
  const char* from[kGroup];
  while (!left.empty()) {
    const size_t count = std::min(kGroup, left.size());
    int64_t* const offsets = packed.offsets.extend(count) - 1;
    int64_t size = offsets[0];
    for (size_t i = 0; i < count; ++i) {
      const auto& [data, bounds] = parts[left[i].part];
      const int64_t start = bounds[left[i].row], end = bounds[left[i].row + 1];
      from[i] = data.data() + start;
      PREFETCH(from[i]);
      offsets[i + 1] = size += end - start;
    }
    uint8_t* const out = packed.data.extend(size - offsets[0]) - offsets[0];
    for (size_t i = 0; i < count; ++i)
      copy_string(out + offsets[i], from[i], offsets[i + 1] - offsets[i]);
    left = left.subspan(count);
  }
}

Buffer<uint8_t> pad_runs(Bytes values, Bytes filler, Offsets starts, Offsets offsets, size_t size) {
  require(offsets.size() == starts.size() + 1);
  const size_t row_size = filler.size();
  std::string fillers;  // enough for the longest gap so far
  Buffer<uint8_t> rows;
  rows.reserve(size * row_size);
  size_t done = 0;
  for (size_t run = 0; run <= starts.size(); ++run) {
    const bool last = run == starts.size();
    const size_t start = last ? size : starts[run];
    const size_t length = last ? 0 : offsets[run + 1] - offsets[run];
    require(done <= start && start <= size && length <= size - start);
    const size_t gap = (start - done) * row_size;
    while (fillers.size() < gap) fillers += filler;
    const Bytes own = values.substr(offsets[run] * row_size, length * row_size);
    rows.append(fillers.data(), gap);
    rows.append(own.data(), own.size());
    done = start + length;
  }
  require(rows.size() == size * row_size);
  return rows;
}

Buffer<uint8_t> take_turns(std::span<const std::vector<Bytes>> inputs, size_t size, size_t turns) {
  struct Reader {
    Bytes rest;
    size_t next_piece = 0;
  };
  std::vector<Reader> readers(inputs.size());
  Buffer<uint8_t> rows;
  uint8_t* out = rows.extend(inputs.size() * size * turns);
  for (size_t turn = 0; turn < turns; ++turn) {
    for (size_t input = 0; input < inputs.size(); ++input) {
      auto& [rest, next_piece] = readers[input];
      for (size_t due = size; due > 0;) {
        if (rest.empty()) {
          if (next_piece == inputs[input].size())
            throw std::length_error("too few rows for a turn");
          rest = inputs[input][next_piece++];
          continue;
        }
        const size_t count = std::min(due, rest.size());
        std::memcpy(out, rest.data(), count);
        rest.remove_prefix(count);
        out += count, due -= count;
      }
    }
  }
  return rows;
}

Buffer<int64_t> expand_ranges(Offsets starts, Offsets offsets) {
  if (offsets.size() != starts.size() + 1 || offsets[0] || !std::ranges::is_sorted(offsets))
    throw std::invalid_argument("each run needs a start, and offsets that rise from 0");
  Buffer<int64_t> index;
  int64_t* const out = index.extend(offsets.back());
  for (size_t run = 0; run < starts.size(); ++run)
    std::iota(out + offsets[run], out + offsets[run + 1], starts[run]);
  return index;
}

Packed join_strings(std::span<const ColumnPart> parts) {
  size_t cells = 0, size = 0;
  for (const auto& [data, bounds] : parts) {
    require(!bounds.empty());
    cells += bounds.size() - 1;
    size += bounds.back() - bounds.front();
  }
  Packed joined;
  joined.data.reserve(size);
  int64_t* end = joined.offsets.extend(cells);
  for (const auto& [data, bounds] : parts) {
    const int64_t shift = joined.data.size() - bounds.front();
    for (const int64_t bound : bounds.subspan(1)) *end++ = bound + shift;
    const Bytes used = data.substr(bounds.front(), bounds.back() - bounds.front());
    joined.data.append(used.data(), used.size());
  }
  return joined;
}

}  // namespace feedline
