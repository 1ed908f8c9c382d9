#pragma once

#include "../common/buffer.h"

namespace feedline {

// FarmHash's Fingerprint64, by which TensorFlow puts strings into buckets. It is fixed for ever.
uint64_t fingerprint(Bytes text);

// The fingerprints of text(0) to text(count - 1), modulo `buckets` unless that is 0.
template <class Text>
Buffer<uint64_t> fingerprints(size_t count, Text text, uint64_t buckets) {
  Buffer<uint64_t> hashes;
  uint64_t* const out = hashes.extend(count);
  const bool divide = buckets & (buckets - 1);
  for (size_t i = 0; i < count; ++i) {
    const uint64_t hash = fingerprint(text(i));
    out[i] = divide ? hash % buckets : hash & (buckets - 1);
  }
  return hashes;
}

}  // namespace feedline
