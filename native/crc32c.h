#pragma once

#include "buffer.h"

namespace feedline {

// CRC32C on the processor's own instruction (SSE4.2 or ARMv8), where it has one.
uint32_t crc32c(Bytes bytes);
uint32_t crc32c_portable(Bytes bytes);
bool crc32c_in_hardware();

// The form that TFRecord stores.
inline uint32_t masked_crc(Bytes bytes) {
  const uint32_t crc = crc32c(bytes);
  return ((crc >> 15) | (crc << 17)) + 0xa282ead8u;
}

}  // namespace feedline
