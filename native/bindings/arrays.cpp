// All that uses NumPy's C API: buffers as arrays, and strings to and from Arrow's layout. Text
// arrays pass through no Python object.
#include "../common/short_strings.h"
#include "../text/fingerprint.h"
#include "../text/short_cells.h"
#include "convert.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

#include <nanobind/stl/optional.h>

#include <memory>
#include <vector>

namespace feedline {
namespace {

PyArrayObject* as_array(nb::handle object) {
  return reinterpret_cast<PyArrayObject*>(object.ptr());
}

nb::object checked(PyObject* result) {
  if (!result) throw nb::python_error();
  return nb::steal(result);
}

auto lock_allocator(PyArrayObject* array) {
  auto* dtype = reinterpret_cast<PyArray_StringDTypeObject*>(PyArray_DESCR(array));
  const auto unlock = [](npy_string_allocator* held) { NpyString_release_allocator(held); };
  return std::unique_ptr<npy_string_allocator, decltype(unlock)>(
      NpyString_acquire_allocator(dtype));
}

// The cells of a contiguous StringDType array.
struct Slots {
  explicit Slots(PyArrayObject* array)
      : first(PyArray_BYTES(array)), size(PyArray_ITEMSIZE(array)) {}
  npy_packed_static_string* operator[](size_t i) const {
    return reinterpret_cast<npy_packed_static_string*>(first + i * size);
  }
  char* first;
  size_t size;
};

constexpr size_t kTextCost = 2;  // For `sized`: fewer than 8,192 strings keep the GIL.

PyArrayObject* text_array(nb::handle object) {
  PyArrayObject* array = as_array(object);
  if (!PyArray_Check(object.ptr()) || PyArray_TYPE(array) != NPY_VSTRING ||
      !PyArray_IS_C_CONTIGUOUS(array))
    throw nb::type_error("expected a contiguous StringDType array");
  return array;
}

void store(npy_string_allocator* allocator, npy_packed_static_string* slot, Bytes text) {
  if (NpyString_pack(allocator, slot, text.data(), text.size()) < 0) throw std::bad_alloc();
}

ShortCells short_cells;  // It is set once, when the module is imported.

Bytes text_in(npy_string_allocator* allocator, const npy_packed_static_string* slot) {
  if (Bytes own; short_cells.read(reinterpret_cast<const char*>(slot), own)) return own;
  npy_static_string text{0, nullptr};
  if (NpyString_load(allocator, slot, &text) < 0) throw std::bad_alloc();
  return {text.buf, text.size};
}

constexpr size_t kAhead = 1024;  // bytes

nb::object empty_texts(npy_intp size) {
  return checked(PyArray_Zeros(1, &size, PyArray_DescrFromType(NPY_VSTRING), 0));
}

ShortCells::Cell cell_of(Bytes text) {
  const nb::object array = empty_texts(1);
  const Slots slot(as_array(array));
  store(lock_allocator(as_array(array)).get(), slot[0], text);
  return slot.size == ShortCells::kCell ? load<ShortCells::Cell>(slot[0]) : ShortCells::Cell{};
}

nb::object to_text_array(Data data, Integers offsets) {
  const Spans strings = Spans::packed(data.bytes(), offsets.span());
  nb::object result = empty_texts(strings.size());
  sized(strings.size() * kTextCost, [=, array = as_array(result)] {
    const auto allocator = lock_allocator(array);
    const Slots slot(array);
    const Spans own = strings;  // A copy on this stack stays in registers while cells are written.
    for (size_t i = 0; i < own.size(); ++i) {
      const size_t start = own.starts[i], size = own.ends[i] - start;
      PREFETCH(beside(own.data.data(), start + kAhead));  // Another core has often just written it.
      PREFETCH(beside(&own.starts[i], kAhead));
      if (!short_cells.write(own.data, start, size, reinterpret_cast<char*>(slot[i])))
        store(allocator.get(), slot[i], own[i]);
    }
  });
  return result;
}

nb::object to_text_list(Data data, Integers offsets) {
  const Spans strings = Spans::packed(data.bytes(), offsets.span());
  nb::object result = checked(PyList_New(strings.size()));
  for (size_t i = 0; i < strings.size(); ++i) {
    nb::object text = checked(PyUnicode_DecodeUTF8(strings[i].data(), strings[i].size(), nullptr));
    PyList_SET_ITEM(result.ptr(), i, text.release().ptr());
  }
  return result;
}

nb::object to_bytes_array(Data data, Integers offsets) {
  const Spans strings = Spans::packed(data.bytes(), offsets.span());
  const npy_intp size = strings.size();
  nb::object result = checked(PyArray_SimpleNew(1, &size, NPY_OBJECT));  // filled with null
  auto** items = static_cast<PyObject**>(PyArray_DATA(as_array(result)));
  for (size_t i = 0; i < strings.size(); ++i)
    items[i] = nb::bytes(strings[i].data(), strings[i].size()).release().ptr();
  return result;
}

Packed packed_text(PyArrayObject* array) {
  const size_t count = PyArray_SIZE(array);
  return sized(count * kTextCost, [array, count, slot = Slots(array)] {
    const auto allocator = lock_allocator(array);
    Packed packed;
    constexpr size_t kSample = 64;  // Their sizes suggest how much room all will need.
    int64_t* const ends = packed.offsets.extend(count);
    for (size_t i = 0; i < count; ++i) {
      const Bytes text = text_in(allocator.get(), slot[i]);
      copy_string(packed.data.extend(text.size()), text.data(), text.size());
      ends[i] = packed.data.size();
      if (i + 1 == kSample)
        packed.data.reserve(std::min<size_t>(ends[i] * (count / 48 + 1), 16 << 20));
    }
    return packed;
  });
}

nb::object fingerprint_text_array(nb::handle given, uint64_t buckets) {
  PyArrayObject* array = text_array(given);
  const size_t count = PyArray_SIZE(array);
  auto hashes = sized(count * kTextCost, [=, slot = Slots(array)] {
    const auto allocator = lock_allocator(array);
    const auto text = [held = allocator.get(), slot](size_t i) { return text_in(held, slot[i]); };
    return fingerprints(count, text, buckets);
  });
  return to_numpy(hashes);
}

// array[rows] = values. NumPy frees each old string as it comes to it and waits on memory every
// time; asking for all of them first saves a third of an update.
void put_text_rows(nb::handle target, Integers rows, nb::handle source) {
  PyArrayObject *array = text_array(target), *values = text_array(source);
  const size_t length = PyArray_NDIM(array) ? PyArray_DIM(array, 0) : 0;
  const size_t width = length ? PyArray_SIZE(array) / length : 0;
  const bool outside = std::ranges::any_of(rows.span(), [=](size_t row) { return row >= length; });
  if (outside || size_t(PyArray_SIZE(values)) != rows.span().size() * width)
    throw nb::index_error("the rows or the values do not fit the array");
  const Packed texts = packed_text(values);
  const Slots slot(array);
  const auto allocator = lock_allocator(array);
  for (const size_t row : rows.span()) PREFETCH(slot[row * width]);
  for (const size_t row : rows.span()) {
    for (size_t i = row * width; i < (row + 1) * width; ++i) {
      npy_static_string old{0, nullptr};
      NpyString_load(allocator.get(), slot[i], &old);
      PREFETCH(beside(old.buf, -8));  // where the allocator keeps its size
    }
  }
  size_t next = 0;
  for (const size_t row : rows.span())
    for (size_t i = row * width; i < (row + 1) * width; ++i)
      store(allocator.get(), slot[i], texts[next++]);
}

// array[bounds[i]:bounds[i + 1]] for each i, and with `counts`, divided evenly into counts[i] rows.
nb::list cut_views(nb::handle given, Integers given_bounds,
                   std::optional<nb::handle> given_counts) {
  PyArrayObject* const array = as_array(given);
  const bool divided = given_counts.has_value();
  if (!PyArray_Check(given.ptr()) || !PyArray_NDIM(array) || PyArray_NDIM(array) == NPY_MAXDIMS)
    throw nb::type_error("expected an array with a first axis");
  const auto held = divided ? Borrowed<int64_t>(*given_counts) : Borrowed<int64_t>();
  const Offsets bounds = given_bounds.span(), counts = held.span();
  const int rank = PyArray_NDIM(array) + divided;
  npy_intp shape[NPY_MAXDIMS], strides[NPY_MAXDIMS];
  std::copy_n(PyArray_DIMS(array), PyArray_NDIM(array), shape + divided);
  std::copy_n(PyArray_STRIDES(array), PyArray_NDIM(array), strides + divided);
  nb::list views;
  for (size_t i = 0; i + 1 < bounds.size(); ++i) {
    const npy_intp start = bounds[i], length = bounds[i + 1] - start;
    if (start < 0 || length < 0 || bounds[i + 1] > PyArray_DIM(array, 0) ||
        (divided && (i >= counts.size() || counts[i] < 0)))
      throw nb::index_error("the bounds do not fit the array");
    shape[0] = divided ? counts[i] : length;
    if (divided) {
      shape[1] = length / std::max<npy_intp>(counts[i], 1);
      strides[0] = shape[1] * strides[1];
    }
    Py_INCREF(PyArray_DESCR(array));
    const nb::object view =
        checked(PyArray_NewFromDescr(&PyArray_Type, PyArray_DESCR(array), rank, shape, strides,
                                     PyArray_BYTES(array) + start * PyArray_STRIDE(array, 0),
                                     PyArray_FLAGS(array) & NPY_ARRAY_WRITEABLE, nullptr));
    if (PyArray_SetBaseObject(as_array(view), given.inc_ref().ptr()) < 0) throw nb::python_error();
    views.append(view);
  }
  return views;
}

nb::tuple pack_objects(nb::iterable objects, bool text) {
  Packed packed;
  for (nb::handle object : objects) {
    char* bytes = nullptr;
    Py_ssize_t size = 0;
    if (!(text ? PyUnicode_Check(object.ptr()) : PyBytes_Check(object.ptr())))
      throw nb::type_error("an array of strings must hold only str or only bytes");
    if (!text) PyBytes_AsStringAndSize(object.ptr(), &bytes, &size);
    const char* start = text ? PyUnicode_AsUTF8AndSize(object.ptr(), &size) : bytes;
    if (!start) throw nb::python_error();
    packed.push({start, static_cast<size_t>(size)});
  }
  return to_numpy(packed);
}

}  // namespace

// nanobind's own export goes through Python, and takes longer than a kernel on one sentence.
nb::object owning_array(void* data, size_t size, char kind, size_t item_size) {
  nb::capsule owner(data, [](void* memory) noexcept { std::free(memory); });
  const int type = kind == 'f'   ? (item_size == 4 ? NPY_FLOAT32 : NPY_FLOAT64)
                   : kind == 'i' ? (item_size == 4 ? NPY_INT32 : NPY_INT64)
                                 : (item_size == 1 ? NPY_UINT8 : NPY_UINT64);
  const npy_intp length = size;
  nb::object array = checked(PyArray_SimpleNewFromData(1, &length, type, data));
  if (PyArray_SetBaseObject(as_array(array), owner.release().ptr()) < 0) throw nb::python_error();
  return array;
}

void bind_arrays(nb::module_& module) {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
  short_cells = ShortCells::like(cell_of);
  module.def("to_text_array", to_text_array);
  module.def("to_text_list", to_text_list);
  module.def("to_bytes_array", to_bytes_array);
  module.def("pack_text_array", [](nb::handle array) {
    Packed packed = packed_text(text_array(array));
    return to_numpy(packed);
  });
  module.def("fingerprint_text_array", fingerprint_text_array);
  module.def("cut_views", cut_views, nb::arg(), nb::arg(), nb::arg().none());
  module.def("put_text_rows", put_text_rows);
  module.def("pack_objects", pack_objects);
}

}  // namespace feedline
