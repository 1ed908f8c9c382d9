#include "../order.h"
#include "convert.h"

using namespace feedline;

NB_MODULE(_native, module) {
  bind_formats(module);
  bind_examples(module);
  bind_strings(module);
  bind_text(module);

  module.def("random_keys", [](uint64_t seed, uint64_t first, size_t count) {
    auto keys = random_keys(seed, first, count);
    return to_numpy(keys);
  });
  module.def("sort_order", [](const Borrowed<uint64_t>& keys) {
    auto order = without_gil([&] { return sort_order(keys.span()); });
    return to_numpy(order);
  });
}
