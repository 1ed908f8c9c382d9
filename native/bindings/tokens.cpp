#include "../rows/tokens.h"

#include <nanobind/ndarray.h>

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
}

}  // namespace feedline
