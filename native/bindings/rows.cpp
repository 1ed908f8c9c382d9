// Choosing an order for rows, and putting them in it.
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <deque>

#include "../rows/gather.h"
#include "../rows/order.h"
#include "arrow_columns.h"

namespace feedline {
namespace {

// Keeps the buffers of many parts borrowed.
struct Held {
  std::deque<Borrowed<char>> data;
  std::deque<Borrowed<int64_t>> offsets;

  ColumnPart fixed(nb::handle rows) { return {data.emplace_back(rows).bytes(), {}}; }
  ColumnPart strings(nb::handle packed) {
    return {data.emplace_back(nb::object(packed[0])).bytes(),
            offsets.emplace_back(nb::object(packed[1])).span()};
  }
};

using RotationTuples = std::vector<std::array<uint32_t, 5>>;

std::vector<Rotation> to_rotations(const RotationTuples& tuples) {
  std::vector<Rotation> rotations;
  for (const auto& [parts, length, share, first, count] : tuples)
    rotations.push_back({parts, length, share, first, count});
  return rotations;
}

// Each column is (the size of a row, its parts), or for strings (None, [(data, offsets), ...]).
nb::list gather(const std::vector<std::pair<std::optional<size_t>, nb::list>>& columns,
                Integers index, const RotationTuples& given_rotations) {
  const std::vector<Rotation> rotations = to_rotations(given_rotations);
  Held held;
  std::vector<std::vector<ColumnPart>> parts;
  for (const auto& [row_size, given] : columns) {
    auto& own = parts.emplace_back();
    for (nb::handle part : given) own.push_back(row_size ? held.fixed(part) : held.strings(part));
  }
  auto results = without_gil([&] {
    const Gather rows(index.span(), rotations);
    std::vector<Packed> taken(columns.size());
    for (size_t i = 0; i < columns.size(); ++i) {
      if (const auto row_size = columns[i].first) {
        taken[i].data = rows.fixed(parts[i], *row_size);
      } else {
        taken[i] = rows.strings(parts[i]);
      }
    }
    return taken;
  });
  nb::list out;
  for (size_t i = 0; i < columns.size(); ++i)
    out.append(columns[i].first ? to_numpy(results[i].data) : nb::object(to_numpy(results[i])));
  return out;
}

// Each part is an array, or (its ArrowColumns, its first row in them, its length).
void gather_stacking(nb::ndarray<uint8_t, nb::ndim<2>, nb::c_contig> out, nb::list given,
                     Integers index, const RotationTuples& given_rotations) {
  const std::vector<Rotation> rotations = to_rotations(given_rotations);
  Held held;
  std::vector<StackPart> parts;
  for (nb::handle part : given) {
    if (nb::isinstance<nb::tuple>(part)) {
      const auto& columns = nb::cast<const ArrowColumns&>(part[0]);
      parts.push_back(columns.slice(nb::cast<size_t>(part[1]), nb::cast<size_t>(part[2])));
    } else {
      parts.push_back(held.fixed(part).data);
    }
  }
  without_gil([&] {
    Gather(index.span(), rotations).stack(parts, out.shape(1), {out.data(), out.size()});
  });
}

// Each column is (the bytes of one turn, the pieces of each input).
nb::list rotate(const std::vector<std::pair<size_t, nb::list>>& columns, size_t turns) {
  Held held;
  std::vector<std::vector<std::vector<Bytes>>> inputs;
  for (const auto& column : columns) {
    auto& own = inputs.emplace_back();
    for (nb::handle input : column.second) {
      auto& pieces = own.emplace_back();
      for (nb::handle piece : input) pieces.push_back(held.fixed(piece).data);
    }
  }
  std::vector<Buffer<uint8_t>> results(columns.size());
  without_gil([&] {
    for (size_t i = 0; i < columns.size(); ++i)
      results[i] = take_turns(inputs[i], columns[i].first, turns);
  });
  nb::list out;
  for (auto& rows : results) out.append(to_numpy(rows));
  return out;
}

size_t size_of(const ColumnPart& strings) {
  const Offsets offsets = strings.offsets;
  return offsets.empty() ? 0 : offsets.back() - offsets.front() + offsets.size_bytes();
}

nb::tuple take(Data data, Integers offsets, Integers index) {
  const ColumnPart part{data.bytes(), offsets.span()};
  if (part.offsets.size() - 1 > UINT32_MAX) throw std::length_error("too many strings");
  const auto count = static_cast<uint32_t>(part.offsets.size() - 1);
  const Rotation all{1, count, 1, 0, count};
  Packed taken = sized(size_of(part) / part.offsets.size() * index.span().size(),
                       [&] { return Gather(index.span(), {&all, 1}).strings({&part, 1}); });
  return to_numpy(taken);
}

nb::tuple join(nb::iterable given) {
  Held held;
  std::vector<ColumnPart> parts;
  size_t size = 0;
  for (nb::handle part : given) size += size_of(parts.emplace_back(held.strings(part)));
  Packed joined = sized(size, [&] { return join_strings(parts); });
  return to_numpy(joined);
}

nb::object pad(Data values, Data filler, Integers starts, Integers offsets, size_t size) {
  auto rows = sized(size * filler.bytes().size(), [&] {
    return pad_runs(values.bytes(), filler.bytes(), starts.span(), offsets.span(), size);
  });
  return to_numpy(rows);
}

}  // namespace

void bind_rows(nb::module_& module) {
  module.def("gather", gather);
  module.def("gather_stacking", gather_stacking, nb::arg().noconvert(), nb::arg(), nb::arg(),
             nb::arg());
  module.def("take_turns", rotate);
  module.def("take_strings", take);
  module.def("join_strings", join);
  module.def("pad_runs", pad);
  module.def("expand_ranges", [](Integers starts, Integers offsets) {
    const size_t count = offsets.span().empty() ? 0 : offsets.span().back();
    auto index = sized(count / 8, [&] { return expand_ranges(starts.span(), offsets.span()); });
    return to_numpy(index);
  });
  module.def("random_keys", [](uint64_t seed, uint64_t first, size_t count) {
    auto keys = random_keys(seed, first, count);
    return to_numpy(keys);
  });
  module.def("sort_order", [](const Borrowed<uint64_t>& keys) {
    auto order = without_gil([&] { return sort_order(keys.span()); });
    return to_numpy(order);
  });
  module.def("permutations", [](const std::vector<uint64_t>& seeds, size_t rows) {
    auto order = without_gil([&] { return permutations(seeds, rows); });
    return to_numpy(order);
  });
  module.def("fisher_yates", [](uint64_t seed, uint32_t rows) {
    auto order = sized(rows / 4, [&] { return fisher_yates(seed, rows); });
    return to_numpy(order);
  });
  module.def("draw_lots", [](Integers rows, const Borrowed<uint64_t>& seeds) {
    auto lots = without_gil([&] { return draw_lots(rows.span(), seeds.span()); });
    return to_numpy(lots);
  });
}

}  // namespace feedline
