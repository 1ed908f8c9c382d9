// `decode_csv` for one plain line, as a per-row `map` calls it.
#include <charconv>

#include "../common/decimals.h"
#include "convert.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

namespace feedline {
namespace {

template <class T>
nb::object scalar(T value, int type) {
  const nb::object dtype = nb::steal(reinterpret_cast<PyObject*>(PyArray_DescrFromType(type)));
  PyObject* made = PyArray_Scalar(&value, reinterpret_cast<PyArray_Descr*>(dtype.ptr()), nullptr);
  if (!made) throw nb::python_error();
  return nb::steal(made);
}

// These three give a null object for what they leave to the general path.
template <class T>
nb::object number(Bytes cell, int type) {
  T value{};
  if constexpr (std::is_floating_point_v<T>) {
    if (!any_float(cell, '.', value) || !std::isfinite(value)) return {};
  } else {
    const auto [end, error] = std::from_chars(cell.data(), cell.data() + cell.size(), value);
    if (error != std::errc{} || end != cell.data() + cell.size()) return {};
  }
  return scalar(value, type);
}

nb::object required_field(Bytes cell, int type) {
  if (cell.empty()) return {};
  switch (type) {
    case NPY_FLOAT32: return number<float>(cell, type);
    case NPY_FLOAT64: return number<double>(cell, type);
    case NPY_INT32: return number<int32_t>(cell, type);
    case NPY_INT64: return number<int64_t>(cell, type);
    case NPY_UNICODE: return nb::str(cell.data(), cell.size());
    default: return {};
  }
}

// `given` is an item of `record_defaults`.
nb::object field(Bytes cell, PyObject* given) {
  if (PyList_CheckExact(given) && PyList_GET_SIZE(given) == 1) given = PyList_GET_ITEM(given, 0);
  if (PyFloat_CheckExact(given)) {
    if (!cell.empty()) return required_field(cell, NPY_FLOAT32);
    return scalar(static_cast<float>(PyFloat_AS_DOUBLE(given)), NPY_FLOAT32);
  }
  if (PyLong_CheckExact(given)) {
    int32_t value = 0;
    if (!nb::try_cast(nb::handle(given), value)) return {};
    return cell.empty() ? scalar(value, NPY_INT32) : required_field(cell, NPY_INT32);
  }
  if (PyUnicode_CheckExact(given))
    return cell.empty() ? nb::borrow(given) : nb::str(cell.data(), cell.size());
  if (PyList_CheckExact(given) && !PyList_GET_SIZE(given)) return required_field(cell, NPY_FLOAT32);
  if (PyArray_IsScalar(given, Number)) {
    const nb::object dtype = nb::handle(given).attr("dtype");
    return cell.empty() ? nb::borrow(given) : field(cell, dtype.ptr());
  }
  if (PyArray_DescrCheck(given) || PyType_Check(given)) {
    PyArray_Descr* dtype = nullptr;
    if (!PyArray_DescrConverter(given, &dtype)) return PyErr_Clear(), nb::object();
    const nb::object owner = nb::steal(reinterpret_cast<PyObject*>(dtype));
    return required_field(cell, dtype->type_num);
  }
  auto* array = reinterpret_cast<PyArrayObject*>(given);
  if (PyArray_CheckExact(given) && !PyArray_SIZE(array))
    return required_field(cell, PyArray_TYPE(array));
  return {};
}

// The fields, or None unless every one is sure to be right. A quoted field has no quote inside.
nb::object decode_plain_line(nb::handle line, nb::handle defaults, nb::handle delimiter) {
  if (!PyUnicode_Check(line.ptr()) || !PyList_CheckExact(defaults.ptr()) ||
      !PyUnicode_Check(delimiter.ptr()) || PyUnicode_GET_LENGTH(delimiter.ptr()) != 1)
    return nb::none();
  Py_ssize_t size = 0;
  const char* const start = PyUnicode_AsUTF8AndSize(line.ptr(), &size);
  if (!start) return PyErr_Clear(), nb::none();
  const Bytes text(start, size);
  const Py_UCS4 separator = PyUnicode_READ_CHAR(delimiter.ptr(), 0);
  const auto special = [](Py_UCS4 c) { return (c == '\r') | (c == '\n') | !c; };
  if (!size || separator > 127 || separator == '"' || special(separator)) return nb::none();
  if (std::ranges::any_of(text, special)) return nb::none();
  const bool has_quotes = text.find('"') != Bytes::npos;
  nb::list fields;
  size_t at = 0;
  for (nb::handle given : nb::borrow<nb::list>(defaults)) {
    if (at > text.size()) return nb::none();
    const bool quoted = at < text.size() && text[at] == '"';
    const size_t closing = quoted ? text.find('"', at + 1) : at;
    const size_t end = std::min(text.find(static_cast<char>(separator), closing), text.size());
    if (quoted && closing + 1 != end) return nb::none();
    const Bytes cell = text.substr(at + quoted, end - at - 2 * quoted);
    if (has_quotes && cell.find('"') != Bytes::npos) return nb::none();
    const nb::object value = field(cell, given.ptr());
    if (!value.is_valid()) return nb::none();
    fields.append(value);
    at = end + 1;
  }
  return at > text.size() ? nb::object(fields) : nb::none();
}

}  // namespace

void bind_csv_line(nb::module_& module) {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
  module.def("decode_plain_line", decode_plain_line, nb::arg().none(), nb::arg().none(),
             nb::arg().none());
}

}  // namespace feedline
