// Surviving a mapped file that is cut short, or cannot be read, while it is being copied.
#pragma once

#include "buffer.h"

namespace feedline {

// Touching a page that its file no longer has raises SIGBUS, which ends the process. While a watch
// lives, such a fault instead stores `number` in `faulted`, and then turns the whole map into zeros.
// So whoever reads the map must look at `faulted` afterwards, and discard the result if it is set.
// A fault at any other address goes to the handler that was there before.
//
// On Windows a mapped file cannot be cut short, and a watch does nothing.
class MapWatch {
 public:
  // `map` must be a whole mapping. It and `faulted` must outlive the watch.
  MapWatch(Bytes map, int64_t* faulted, int64_t number);
  MapWatch(const MapWatch&) = delete;
  MapWatch& operator=(const MapWatch&) = delete;
  ~MapWatch();

 private:
  [[maybe_unused]] size_t slot_ = 0;
};

}  // namespace feedline
