// Copies the results of a user's function into columns as they come, with no Python for each.
#include "convert.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

#include <cmath>
#include <utility>
#include <vector>

namespace feedline {
namespace {

constexpr int kDeepest = 32;
// `LARGE` and `SAMPLE` in data/narrowing.py.
constexpr double kLarge = 1 << 15;
constexpr size_t kSample = 1024;

// One part of the elements. The first element sets its form, which every later one must have.
class Part {
 public:
  // False if this is a value that only Python can convert.
  bool shape_like(nb::handle value, int depth = 0) {
    PyObject* object = value.ptr();
    type_ = nb::borrow(value.type());
    if (depth > kDeepest) return false;
    if (PyDict_CheckExact(object)) {
      kind_ = Kind::kDict;
      for (const auto [key, part] : nb::borrow<nb::dict>(value)) {
        keys_.push_back(nb::borrow(key));
        if (!parts_.emplace_back().shape_like(part, depth + 1)) return false;
      }
      return true;
    }
    if (PyTuple_CheckExact(object)) {
      kind_ = Kind::kTuple;
      for (nb::handle part : nb::borrow<nb::tuple>(value))
        if (!parts_.emplace_back().shape_like(part, depth + 1)) return false;
      return true;
    }
    offsets_.push(0);
    if (PyList_CheckExact(object)) {
      kind_ = Kind::kList;
      const nb::ft_object_guard guard(value);
      return PyList_GET_SIZE(object) && scalar_like(PyList_GET_ITEM(object, 0));
    }
    if (!PyArray_CheckExact(object)) return scalar_like(object);
    auto* array = reinterpret_cast<PyArrayObject*>(object);
    kind_ = Kind::kArray;
    shape_.assign(PyArray_DIMS(array), PyArray_DIMS(array) + PyArray_NDIM(array));
    return !shape_.empty() && numbers_of(PyArray_TYPE(array));
  }

  // Adds a row and counts its bytes. After false, `finish` leaves out what was added of it.
  bool add(PyObject* object, size_t& bytes) {
    if (reinterpret_cast<PyObject*>(Py_TYPE(object)) != type_.ptr()) return false;
    switch (kind_) {
      case Kind::kDict: return add_dict(object, bytes);
      case Kind::kTuple:
        if (size_t(PyTuple_GET_SIZE(object)) != parts_.size()) return false;
        for (size_t i = 0; i < parts_.size(); ++i)
          if (!parts_[i].add(PyTuple_GET_ITEM(object, i), bytes)) return false;
        return true;
      case Kind::kList: return add_list(object, bytes);
      case Kind::kArray: return add_array(reinterpret_cast<PyArrayObject*>(object), bytes);
      default: return add_scalar(object, bytes);
    }
  }

  // The structure of an element. Each leaf is [values, offsets or None, whether text], followed
  // by its first large Python floats, each as (position among the values, float64).
  nb::object finish(size_t rows) {
    nb::list out;
    for (Part& part : parts_) out.append(part.finish(rows));
    if (kind_ == Kind::kTuple) return nb::tuple(out);
    if (kind_ == Kind::kDict) {
      nb::dict fields;
      for (size_t i = 0; i < keys_.size(); ++i) fields[keys_[i]] = out[i];
      return fields;
    }
    const bool nested = kind_ != Kind::kScalar;
    const size_t items = nested ? offsets_[rows] : rows;
    offsets_.truncate(nested ? rows + 1 : 0);
    out.append(item_size_ ? numbers(items) : (values_.truncate(items), to_numpy(values_)));
    out.append(nested ? to_numpy(offsets_) : nb::none());
    out.append(scalar_type_.ptr() == reinterpret_cast<PyObject*>(&PyUnicode_Type));
    for (const auto& [item, value] : large_)
      if (item < items) out.append(nb::make_tuple(item, value));
    return out;
  }

 private:
  enum class Kind { kScalar, kList, kArray, kTuple, kDict };

  PyArray_Descr* dtype() const { return reinterpret_cast<PyArray_Descr*>(dtype_.ptr()); }

  bool numbers_of(int type) {
    if (!PyTypeNum_ISNUMBER(type)) return false;
    dtype_ = nb::steal(reinterpret_cast<PyObject*>(PyArray_DescrFromType(type)));
    item_size_ = PyDataType_ELSIZE(dtype());
    return true;
  }

  bool scalar_like(PyObject* object) {
    scalar_type_ = nb::borrow(nb::handle(object).type());
    if (PyUnicode_CheckExact(object) || PyBytes_CheckExact(object)) return true;
    if (PyBool_Check(object)) return numbers_of(NPY_BOOL);
    if (PyLong_CheckExact(object)) return numbers_of(NPY_INT64);
    if (PyFloat_CheckExact(object)) return numbers_of(NPY_FLOAT32);
    if (!PyArray_CheckAnyScalarExact(object)) return false;
    dtype_ = nb::steal(reinterpret_cast<PyObject*>(PyArray_DescrFromScalar(object)));
    return numbers_of(dtype()->type_num);
  }

  // A function may return a dict or list that another thread is changing. Without a GIL, these two
  // lock it, so that no item is freed while it is read.
  bool add_dict(PyObject* dict, size_t& bytes) {
    const nb::ft_object_guard guard(dict);
    if (size_t(PyDict_GET_SIZE(dict)) != keys_.size()) return false;
    for (size_t i = 0; i < keys_.size(); ++i) {
      const nb::object part = nb::borrow(PyDict_GetItem(dict, keys_[i].ptr()));
      if (!part || !parts_[i].add(part.ptr(), bytes)) return false;
    }
    return true;
  }

  bool add_list(PyObject* list, size_t& bytes) {
    const nb::ft_object_guard guard(list);
    Py_ssize_t added = 0;
    for (; added < PyList_GET_SIZE(list); ++added)
      if (!add_scalar(nb::borrow(PyList_GET_ITEM(list, added)).ptr(), bytes)) return false;
    return end_row(added, bytes);
  }

  bool add_scalar(PyObject* object, size_t& bytes) {
    if (reinterpret_cast<PyObject*>(Py_TYPE(object)) != scalar_type_.ptr()) return false;
    if (!item_size_) return add_string(object, bytes);
    bytes += item_size_;
    if (PyLong_CheckExact(object)) {
      int overflow = 0;
      const int64_t number = PyLong_AsLongLongAndOverflow(object, &overflow);
      return values_.data.append(&number, sizeof number), !overflow;
    }
    if (PyFloat_CheckExact(object)) {
      const double given = PyFloat_AS_DOUBLE(object);
      const float number = static_cast<float>(given);  // Python reports an overflow.
      if (std::abs(given) >= kLarge && large_.size() < kSample && std::isfinite(given))
        large_.emplace_back(values_.data.size() / sizeof number, given);
      return values_.data.append(&number, sizeof number), std::isinf(number) == std::isinf(given);
    }
    if (PyBool_Check(object)) return values_.data.push(object == Py_True), true;
    alignas(32) char number[32];
    if (PyArray_Pack(dtype(), number, object) < 0) throw nb::python_error();
    return values_.data.append(number, item_size_), true;
  }

  bool add_string(PyObject* object, size_t& bytes) {
    const bool text = PyUnicode_CheckExact(object);
    Py_ssize_t size = text ? 0 : PyBytes_GET_SIZE(object);
    const char* start = text ? PyUnicode_AsUTF8AndSize(object, &size) : PyBytes_AS_STRING(object);
    if (!start) return PyErr_Clear(), false;
    values_.push({start, size_t(size)});
    bytes += size + sizeof(int64_t);
    return true;
  }

  bool add_array(PyArrayObject* array, size_t& bytes) {
    if (PyArray_TYPE(array) != dtype()->type_num || !PyArray_ISNOTSWAPPED(array) ||
        size_t(PyArray_NDIM(array)) != shape_.size() ||
        !std::equal(shape_.begin() + 1, shape_.end(), PyArray_DIMS(array) + 1))
      return false;
    const nb::object packed = nb::steal(reinterpret_cast<PyObject*>(PyArray_GETCONTIGUOUS(array)));
    if (!packed) throw nb::python_error();
    const size_t size = PyArray_NBYTES(array);
    values_.data.append(PyArray_DATA(reinterpret_cast<PyArrayObject*>(packed.ptr())), size);
    bytes += size;
    return end_row(PyArray_DIM(array, 0), bytes);
  }

  bool end_row(int64_t items, size_t& bytes) {
    offsets_.push(offsets_[offsets_.size() - 1] + items);
    bytes += sizeof(int64_t);
    return true;
  }

  nb::object numbers(size_t items) {
    if (shape_.empty()) shape_.push_back(0);
    shape_[0] = items;
    nb::object owner = to_numpy(values_.data);
    void* data = PyArray_DATA(reinterpret_cast<PyArrayObject*>(owner.ptr()));
    nb::object array = nb::steal(
        PyArray_SimpleNewFromData(int(shape_.size()), shape_.data(), dtype()->type_num, data));
    if (!array || PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(array.ptr()),
                                        owner.release().ptr()) < 0)
      throw nb::python_error();
    return array;
  }

  Kind kind_ = Kind::kScalar;
  nb::object type_, scalar_type_, dtype_;
  std::vector<nb::object> keys_;
  std::vector<Part> parts_;
  size_t item_size_ = 0;  // 0 for strings
  std::vector<npy_intp> shape_;
  Packed values_;  // Numbers use only its `data`.
  Buffer<int64_t> offsets_;
  std::vector<std::pair<size_t, double>> large_;
};

struct Collector {
  Collector() = default;
  Collector(const Collector&) = delete;

  Part root;
  size_t rows = 0, bytes = 0;

  // Adds elements until they end or hold `most_bytes`. Returns the first that it cannot add, if
  // any.
  nb::list extend(nb::iterator elements, size_t most_bytes) {
    nb::list unusual;
    while (bytes < most_bytes) {
      const nb::object element = nb::steal(PyIter_Next(elements.ptr()));
      if (!element && PyErr_Occurred()) throw nb::python_error();
      if (!element) break;
      if ((!rows && !root.shape_like(element)) || !root.add(element.ptr(), bytes)) {
        unusual.append(element);
        break;
      }
      ++rows;
    }
    return unusual;
  }
};

}  // namespace

void bind_collector(nb::module_& module) {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
  nb::class_<Collector>(module, "Collector")
      .def(nb::init())
      .def("extend", &Collector::extend)
      .def("finish", [](Collector& self) { return self.root.finish(self.rows); })
      .def_ro("rows", &Collector::rows)
      .def_ro("nbytes", &Collector::bytes);
}

}  // namespace feedline
