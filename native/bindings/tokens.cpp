#include "../rows/tokens.h"

#include <nanobind/ndarray.h>

#include <algorithm>

#include "../text/tokens.h"
#include "convert.h"

namespace feedline {

void bind_tokens(nb::module_& module) {
  module.def(
      "copy_ids",
      [](Data ids, size_t width, bool is_signed, Integers starts, Integers lengths, Integers places,
         nb::ndarray<int32_t, nb::c_contig> out) {
        return without_gil([&] {  // Even one id may have to come from the disk.
          return copy_ids(ids.bytes(), width, is_signed, starts.span(), lengths.span(),
                          places.span(), {out.data(), out.size()});
        });
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().noconvert());
  module.def("join_encodings", [](const nb::list& encodings) {
    using Ids = nb::ndarray<const int64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
    const nb::str name("ids_dlpack");
    Buffer<int32_t> values;
    Buffer<int64_t> offsets;
    offsets.push(0);
    for (const nb::handle encoding : encodings) {
      const auto ids = nb::cast<Ids>(nb::getattr(encoding, name), false);
      std::copy_n(ids.data(), ids.size(), values.extend(ids.size()));
      offsets.push(values.size());
    }
    return nb::make_tuple(to_numpy(values), to_numpy(offsets));
  });
  using Output = nb::ndarray<int64_t, nb::ndim<2>, nb::c_contig>;
  module.def(
      "number_segments",
      [](Integers ends, Integers cuts, Output segments, Output positions) {
        sized(segments.nbytes(), [&] {
          number_segments(ends.span(), cuts.span(), segments.shape(1),
                          {segments.data(), segments.size()}, {positions.data(), positions.size()});
        });
      },
      nb::arg(), nb::arg(), nb::arg().noconvert(), nb::arg().noconvert());
}

}  // namespace feedline
