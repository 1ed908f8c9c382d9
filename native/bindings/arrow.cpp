// The kernels that spare the Parquet reader Python work for each column.
#include <nanobind/stl/optional.h>

#include "../parquet/footer.h"
#include "arrow_columns.h"

namespace feedline {
namespace {

// The leading members of the two structs of Arrow's C data interface, whose layout the standard
// fixes.
struct ArrowSchema {
  const char *format, *name, *metadata;
  int64_t flags, n_children;
  ArrowSchema **children, *dictionary;
};
struct ArrowArray {
  int64_t length, null_count, offset, n_buffers, n_children;
  const void** buffers;
  ArrowArray** children;
};

template <class Struct>
const Struct& unwrap(nb::handle capsule, const char* name) {
  const void* pointer = PyCapsule_GetPointer(capsule.ptr(), name);
  if (!pointer) throw nb::python_error();
  return *static_cast<const Struct*>(pointer);
}

// None unless all the columns picked are plain numbers without nulls.
std::optional<ArrowColumns> arrow_columns(nb::handle batch, Integers picks, char type) {
  const nb::object capsules = batch.attr("__arrow_c_array__")();
  const auto& schema = unwrap<ArrowSchema>(capsules[0], "arrow_schema");
  const auto& array = unwrap<ArrowArray>(capsules[1], "arrow_array");
  std::vector<NumberColumn> columns;
  for (const int64_t pick : picks.span()) {
    if (pick < 0 || pick >= array.n_children) throw nb::index_error("no such column");
    const ArrowSchema& field = *schema.children[pick];
    const ArrowArray& values = *array.children[pick];
    const bool number = size_of_type(field.format[0]) && !field.format[1] && !field.dictionary;
    if (!number || values.null_count) return {};
    columns.push_back({field.format[0], values.buffers[1], size_t(array.offset + values.offset)});
  }
  return ArrowColumns{capsules, std::move(columns), size_t(array.length), type};
}

// The bytes of the matrix, or None if a value does not fit.
nb::object stack(const ArrowColumns& columns, size_t start, size_t count) {
  const Unstacked rows = columns.slice(start, count);
  const size_t size = count * rows.row_size();
  Buffer<uint8_t> matrix;
  return sized(size, [&] { return rows.stack(matrix.extend(size)); }) ? to_numpy(matrix)
                                                                      : nb::none();
}

}  // namespace

void bind_arrow(nb::module_& module) {
  nb::class_<ArrowColumns>(module, "ArrowColumns")
      .def("stack", stack)
      .def_ro("rows", &ArrowColumns::rows)
      .def_prop_ro("width", [](const ArrowColumns& self) { return self.columns.size(); });
  module.def("arrow_columns", arrow_columns);
  module.def("column_chunks", [](Data footer) {
    auto chunks = sized(footer.bytes().size(), [&] { return column_chunks(footer.bytes()); });
    return to_numpy(chunks);
  });
}

}  // namespace feedline
