// How buffers cross between Python and the kernels, without a copy in either direction.
#pragma once

#include <nanobind/nanobind.h>

#include <chrono>
#include <thread>

#include "../common/buffer.h"

namespace nb = nanobind;

namespace feedline {

// A read-only view of any contiguous Python buffer, held for as long as the argument lives.
template <class T>
class Borrowed {
 public:
  Borrowed() = default;
  explicit Borrowed(nb::handle source) {
    if (!borrow(source)) throw nb::type_error("expected a contiguous buffer of the right type");
  }
  Borrowed(Borrowed&& other) noexcept : view_(std::exchange(other.view_, {})) {}
  ~Borrowed() { PyBuffer_Release(&view_); }

  bool borrow(nb::handle source) noexcept {
    if (PyObject_GetBuffer(source.ptr(), &view_, PyBUF_SIMPLE) != 0) return PyErr_Clear(), false;
    return sizeof(T) == 1 || view_.itemsize == sizeof(T);
  }
  std::span<const T> span() const {
    return {static_cast<const T*>(view_.buf), view_.len / sizeof(T)};
  }
  Bytes bytes() const {
    return {static_cast<const char*>(view_.buf), static_cast<size_t>(view_.len)};
  }

 private:
  Py_buffer view_{};
};

using Data = const Borrowed<char>&;
using Integers = const Borrowed<int64_t>&;

// A flat array that owns memory from malloc. `kind` is NumPy's letter: i, u or f.
nb::object owning_array(void* data, size_t size, char kind, size_t item_size);

template <class T>
nb::object to_numpy(Buffer<T>& buffer) {
  const size_t size = buffer.size();
  const char kind = std::is_floating_point_v<T> ? 'f' : std::is_signed_v<T> ? 'i' : 'u';
  return owning_array(buffer.release(), size, kind, sizeof(T));
}

// (data, offsets)
inline nb::tuple to_numpy(Packed& packed) {
  return nb::make_tuple(to_numpy(packed.data), to_numpy(packed.offsets));
}

// While Python before 3.14 shuts down, it ends a daemon thread that asks for the GIL by unwinding
// its stack, which would abort the process. Here the thread sleeps instead, as it does in 3.14.
template <class Call>
auto sleeping_at_shutdown(Call call) {
  try {
    return call();
  } catch (const std::exception&) {
    throw;
  } catch (...) {
    for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
  }
}

// Lets other threads run Python for as long as it lives.
class ReleasedGil {
 public:
  ReleasedGil() : thread_(PyEval_SaveThread()) {}
  ReleasedGil(const ReleasedGil&) = delete;
  ~ReleasedGil() { acquire(); }

  // Calls into Python from the middle of a kernel.
  template <class Call>
  auto with_gil(Call call) const {
    struct Release {
      ~Release() { PyEval_SaveThread(); }
    };
    acquire();
    const Release release;
    return sleeping_at_shutdown(call);
  }

 private:
  void acquire() const {
    sleeping_at_shutdown([&] { PyEval_RestoreThread(thread_); });
  }

  PyThreadState* const thread_;
};

template <class Kernel>
auto without_gil(Kernel kernel) {
  const ReleasedGil released;
  return kernel();
}

// Runs a kernel on about `size` bytes. For a few, winning the GIL back would take longer than that.
template <class Kernel>
auto sized(size_t size, Kernel kernel) {
  return size < 16 << 10 ? kernel() : without_gil(kernel);
}

void bind_delivery(nb::module_& module);
void bind_formats(nb::module_& module);
void bind_arrow(nb::module_& module);
void bind_pages(nb::module_& module);
void bind_csv(nb::module_& module);
void bind_csv_line(nb::module_& module);
void bind_tokens(nb::module_& module);
void bind_json(nb::module_& module);
void bind_examples(nb::module_& module);
void bind_collector(nb::module_& module);
void bind_files(nb::module_& module);
void bind_rows(nb::module_& module);
void bind_arrays(nb::module_& module);
void bind_text(nb::module_& module);

}  // namespace feedline

template <class T>
struct nanobind::detail::type_caster<feedline::Borrowed<T>> {
  NB_TYPE_CASTER(feedline::Borrowed<T>, const_name("Buffer"))
  bool from_python(handle source, uint32_t, cleanup_list*) noexcept { return value.borrow(source); }
};
