// The two steps that run once for each element handed out. In Python they took over half its time.
#include <vector>

#include "convert.h"

namespace feedline {
namespace {

// From a dict of iterables, which must not be empty, a dict for each row.
struct Dicts {
  std::vector<nb::object> keys;
  std::vector<nb::iterator> columns;
  nb::dict blank;  // A copy of it needs no growing.

  static PyObject* next(PyObject* object) {
    const Dicts& self = *nb::inst_ptr<Dicts>(object);
    nb::object row = nb::steal(PyDict_Copy(self.blank.ptr()));
    for (size_t i = 0; row && i < self.keys.size(); ++i) {
      const nb::object value = nb::steal(PyIter_Next(self.columns[i].ptr()));
      if (!value || PyDict_SetItem(row.ptr(), self.keys[i].ptr(), value.ptr())) return nullptr;
    }
    return row.release().ptr();
  }
};

// Hands out `_rows` and counts them in `_taken`. A subclass has `_next_block`, which gives the
// element after them, and `_rewind`, for when an interrupt has left them spoilt. Without a GIL, the
// fields are used under the object's lock, and `busy` keeps a second thread out of `_rows`.
struct CountingIterator {
  nb::iterator rows = nb::iter(nb::tuple());
  size_t taken = 0;
  bool busy = false;

  // Null if a call is under way. The reference is new, since another thread may close the iterator.
  nb::object begin_call(nb::handle object) {
    const nb::ft_object_guard guard(object);
    return std::exchange(busy, true) ? nb::object() : rows;
  }

  void end_call(nb::handle object, bool gave_row) {
    const nb::ft_object_guard guard(object);
    taken += gave_row;
    busy = false;
  }

  static PyObject* next(PyObject* object) {
    if (!nb::inst_ready(object)) return nullptr;
    CountingIterator& self = *nb::inst_ptr<CountingIterator>(object);
    const nb::object rows = self.begin_call(object);
    if (!rows.is_valid()) {
      PyErr_SetString(PyExc_ValueError,
                      "another thread is in next(); share an iterator under a lock");
      return nullptr;
    }
    PyObject* row = PyIter_Next(rows.ptr());
    if (row || !PyErr_Occurred()) {
      if (!row) row = PyObject_CallMethod(object, "_next_block", nullptr);
    } else {
      const nb::error_scope original;
      Py_XDECREF(PyObject_CallMethod(object, "_rewind", nullptr));
    }
    self.end_call(object, row);
    return row;
  }

  // `_rows` may lead back to this object, as through a user's method in a `map`.
  static int traverse(PyObject* object, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(object));
    if (nb::inst_ready(object)) Py_VISIT(nb::inst_ptr<CountingIterator>(object)->rows.ptr());
    return 0;
  }
};

template <class Iterator>
nb::class_<Iterator> bind_iterator(nb::module_& module, const char* name, PyType_Slot more = {}) {
  static PyType_Slot slots[] = {{Py_tp_iter, reinterpret_cast<void*>(PyObject_SelfIter)},
                                {Py_tp_iternext, reinterpret_cast<void*>(Iterator::next)},
                                more,
                                {0, nullptr}};
  return nb::class_<Iterator>(module, name, nb::type_slots(slots));
}

}  // namespace

void bind_delivery(nb::module_& module) {
  bind_iterator<Dicts>(module, "Dicts").def("__init__", [](Dicts* dicts, nb::dict columns) {
    Dicts made;
    for (const auto [key, rows] : columns) {
      made.keys.push_back(nb::borrow(key));
      made.columns.push_back(nb::iter(rows));
      made.blank[key] = nb::none();
    }
    new (dicts) Dicts(std::move(made));
  });
  const PyType_Slot traverse{Py_tp_traverse, reinterpret_cast<void*>(CountingIterator::traverse)};
  bind_iterator<CountingIterator>(module, "CountingIterator", traverse)
      .def(nb::init())
      .def_rw("_rows", &CountingIterator::rows, nb::lock_self())
      .def_rw("_taken", &CountingIterator::taken, nb::lock_self());
}

}  // namespace feedline
