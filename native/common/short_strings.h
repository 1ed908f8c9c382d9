#pragma once

#include "buffer.h"

namespace feedline {

// An address to prefetch, which need not lie in any object.
inline const void* beside(const void* pointer, ptrdiff_t bytes) {
  return reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(pointer) + bytes);
}

// memcpy for strings of varying length. Sizes from 4 to 16 take the same four overlapping moves, so
// there is no branch among them to mispredict.
inline void copy_string(void* to, const char* from, size_t size) {
  if (size - 4 > 12) return copy_bytes(to, from, size);
  const size_t inner = size / 8 * 4;
  for (const size_t at : {size_t{0}, inner, size - 4 - inner, size - 4})
    std::memcpy(static_cast<char*>(to) + at, from + at, 4);
}

}  // namespace feedline
