#pragma once

#include <cstddef>
#include <new>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace feedline {

// An allocator for tables that are read at random. In small pages, most reads of a large one would
// first wait for the address to be translated.
template <class T>
struct HugePages {
  using value_type = T;
  static constexpr size_t kPage = 2 << 20;

  HugePages() = default;
  template <class Other>
  HugePages(const HugePages<Other>&) {}
  bool operator==(const HugePages&) const = default;

  static std::align_val_t alignment(size_t count) {
    return std::align_val_t{count * sizeof(T) < kPage ? alignof(T) : kPage};
  }
  T* allocate(size_t count) {
    void* memory = operator new(count * sizeof(T), alignment(count));
#ifdef __linux__
    if (count * sizeof(T) >= kPage) madvise(memory, count * sizeof(T), MADV_HUGEPAGE);
#endif
    return static_cast<T*>(memory);
  }
  void deallocate(T* memory, size_t count) { operator delete(memory, alignment(count)); }
};

}  // namespace feedline
