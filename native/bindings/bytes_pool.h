// Makes `bytes` objects, and fills short ones again once nothing else refers to them, as Python's
// `zip` does with its tuple. Allocating and freeing them took most of a wide table's delivery.
#pragma once

#include "../common/short_strings.h"
#include "convert.h"

namespace feedline {

// It must be used with the GIL held, and lives as long as the process.
class BytesPool {
 public:
  // A new reference, or null with Python's error set.
  PyObject* make(Bytes content) {
    const size_t size = content.size(), rank = size / kStep;
    if (size < 2 || rank >= std::size(queues_))  // Python has one object for each shorter string.
      return PyBytes_FromStringAndSize(content.data(), size);
    PyObject* const object = queues_[rank].next((rank + 1) * kStep - 1);
    if (!object) return nullptr;
    auto* const bytes = reinterpret_cast<PyBytesObject*>(object);
    char* const text = bytes->ob_sval;
    Py_SET_SIZE(bytes, size);
    forget_hash(bytes);
    copy_string(text, content.data(), size);
    text[size] = '\0';
    return Py_NewRef(object);
  }

 private:
  static constexpr size_t kStep = 16;  // Python's allocator rounds sizes up to this anyway.

  // The objects with one capacity, in the order that they were handed out.
  class Queue {
   public:
    PyObject* next(size_t capacity) {
      PyObject* object = nullptr;
      if (oldest_ != end_ && Py_REFCNT(at(oldest_)) == 1) [[likely]] {
        object = at(oldest_++);
        PREFETCH(at(oldest_ + 16));
      } else {
        if (!(object = PyBytes_FromStringAndSize(nullptr, capacity))) return nullptr;
        if (end_ - oldest_ == kMost) Py_DECREF(at(oldest_++));
      }
      return at(end_++) = object;
    }

   private:
    static constexpr size_t kMost = 1 << 17;
    PyObject*& at(size_t place) { return objects_[place % kMost]; }

    PyObject* objects_[kMost];
    size_t oldest_, end_;
  };

  // The field is deprecated for other modules' use, but Python still keeps the hash in it.
  static void forget_hash(PyBytesObject* bytes) {
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
    bytes->ob_shash = -1;
#pragma GCC diagnostic pop
  }

  Queue queues_[3];
};

}  // namespace feedline
