// The containers that kernels read and fill.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <new>
#include <span>
#include <string_view>
#include <utility>

#ifdef _MSC_VER
#define PREFETCH(address) static_cast<void>(address)
#define NOINLINE __declspec(noinline)
#define FLATTEN
#else
#define PREFETCH(address) __builtin_prefetch(address)
#define NOINLINE __attribute__((noinline))
#define FLATTEN __attribute__((flatten))
#endif

namespace feedline {

using Bytes = std::string_view;
using Offsets = std::span<const int64_t>;

template <class Word>
Word load(const void* from) {
  Word word;
  std::memcpy(&word, from, sizeof word);
  return word;
}

// memcpy, with a few overlapping moves in place of the call for the short sizes that are usual.
inline void copy_bytes(void* to, const void* from, size_t size) {
  const auto both_ends = [&]<size_t N>() {
    std::memcpy(to, from, N);
    std::memcpy(static_cast<char*>(to) + size - N, static_cast<const char*>(from) + size - N, N);
  };
  if (size < 4 || size > 32) {
    if (size) std::memcpy(to, from, size);
  } else if (size >= 16) {
    both_ends.operator()<16>();
  } else if (size >= 8) {
    both_ends.operator()<8>();
  } else {
    both_ends.operator()<4>();
  }
}

// Calls kernel(size), with the usual sizes of a row as constants, so that a copy is one move.
template <class Kernel>
void with_size(size_t size, Kernel kernel) {
  switch (size) {
    case 1: return kernel(std::integral_constant<size_t, 1>{});
    case 4: return kernel(std::integral_constant<size_t, 4>{});
    case 8: return kernel(std::integral_constant<size_t, 8>{});
    case 16: return kernel(std::integral_constant<size_t, 16>{});
    case 32: return kernel(std::integral_constant<size_t, 32>{});
    default: return kernel(size);
  }
}

// A vector that never zeroes its memory and can give it away, so NumPy takes it without a copy.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  Buffer(Buffer&& other) noexcept { *this = std::move(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(capacity_, other.capacity_);
    return *this;
  }
  ~Buffer() { std::free(data_); }

  size_t size() const { return size_; }
  T* data() { return data_; }
  T& operator[](size_t i) { return data_[i]; }
  const T& operator[](size_t i) const { return data_[i]; }
  std::span<const T> view() const { return {data_, size_}; }

  NOINLINE void reserve(size_t capacity) {
    if (capacity <= capacity_) return;
    void* grown = std::realloc(data_, capacity * sizeof(T));
    if (!grown) throw std::bad_alloc();
    data_ = static_cast<T*>(grown);
    capacity_ = capacity;
  }
  // Appends `count` uninitialised items and returns the first.
  T* extend(size_t count) {
    if (size_ + count > capacity_) [[unlikely]]
      reserve(std::max({size_ + count, 2 * capacity_, size_t{16}}));
    return data_ + std::exchange(size_, size_ + count);
  }
  void push(T item) { *extend(1) = item; }
  void fill(size_t count, T item) { std::fill_n(extend(count), count, item); }
  void append(const void* items, size_t count) {
    copy_bytes(extend(count), items, count * sizeof(T));
  }
  T pop() { return data_[--size_]; }
  void truncate(size_t size) { size_ = size; }
  // The caller frees the result, which is never null, with std::free.
  T* release() {
    reserve(1);
    size_ = capacity_ = 0;
    return std::exchange(data_, nullptr);
  }

 private:
  T* data_ = nullptr;
  size_t size_ = 0, capacity_ = 0;
};

// Pieces of one buffer: the records of a chunk, or the strings of an Arrow array.
struct Spans {
  Bytes data;
  Offsets starts, ends;

  static Spans packed(Bytes data, Offsets offsets) {
    if (offsets.empty()) return {data, {}, {}};
    return {data, offsets.first(offsets.size() - 1), offsets.subspan(1)};
  }
  size_t size() const { return std::min(starts.size(), ends.size()); }
  Bytes operator[](size_t i) const { return data.substr(starts[i], ends[i] - starts[i]); }
};

// Strings in Arrow's large-string layout.
struct Packed {
  Buffer<uint8_t> data;
  Buffer<int64_t> offsets;

  Packed() { offsets.push(0); }
  size_t size() const { return offsets.size() - 1; }
  Bytes operator[](size_t i) const {
    const auto* bytes = reinterpret_cast<const char*>(data.view().data());
    return {bytes + offsets[i], bytes + offsets[i + 1]};
  }
  void push(Bytes text) {
    data.append(text.data(), text.size());
    offsets.push(data.size());
  }
  void truncate(size_t count) {
    offsets.truncate(count + 1);
    data.truncate(offsets[count]);
  }
};

}  // namespace feedline
