// Hands strings between Arrow's layout and NumPy. Text passes through no Python object.
#include "convert.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

#include <memory>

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

npy_packed_static_string* slot(PyArrayObject* array, size_t i) {
  return static_cast<npy_packed_static_string*>(PyArray_GETPTR1(array, static_cast<npy_intp>(i)));
}

nb::object to_text_array(Data data, Integers offsets) {
  const Spans strings = Spans::packed(data.bytes(), offsets.span());
  const npy_intp size = strings.size();
  nb::object result = checked(PyArray_Zeros(1, &size, PyArray_DescrFromType(NPY_VSTRING), 0));
  const auto allocator = lock_allocator(as_array(result));
  for (size_t i = 0; i < strings.size(); ++i) {
    const Bytes text = strings[i];
    if (NpyString_pack(allocator.get(), slot(as_array(result), i), text.data(), text.size()) < 0)
      throw std::bad_alloc();
  }
  return result;
}

nb::object to_bytes_array(Data data, Integers offsets) {
  const Spans strings = Spans::packed(data.bytes(), offsets.span());
  const npy_intp size = strings.size();
  nb::object result = checked(PyArray_SimpleNew(1, &size, NPY_OBJECT));  // filled with null
  auto** items = static_cast<PyObject**>(PyArray_DATA(as_array(result)));
  for (size_t i = 0; i < strings.size(); ++i) {
    const Bytes bytes = strings[i];
    items[i] = checked(PyBytes_FromStringAndSize(bytes.data(), bytes.size())).release().ptr();
  }
  return result;
}

nb::tuple pack_text_array(nb::handle source) {
  PyArrayObject* array = as_array(source);
  if (!PyArray_Check(source.ptr()) || PyArray_TYPE(array) != NPY_VSTRING ||
      PyArray_NDIM(array) != 1)
    throw nb::type_error("expected a flat StringDType array");
  Packed packed;
  {
    const auto allocator = lock_allocator(array);
    for (npy_intp i = 0; i < PyArray_SIZE(array); ++i) {
      npy_static_string text{0, nullptr};
      if (NpyString_load(allocator.get(), slot(array, i), &text) < 0) throw std::bad_alloc();
      packed.push({text.buf, text.size});
    }
  }
  return to_numpy(packed);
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

void bind_strings(nb::module_& module) {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
  module.def("to_text_array", to_text_array);
  module.def("to_bytes_array", to_bytes_array);
  module.def("pack_text_array", pack_text_array);
  module.def("pack_objects", pack_objects);
}

}  // namespace feedline
