#include "convert.h"

using namespace feedline;

NB_MODULE(_native, module) {
  nb::set_leak_warnings(false);  // Python need not free every object before it exits.
  bind_formats(module);
  bind_arrow(module);
  bind_pages(module);
  bind_csv(module);
  bind_csv_line(module);
  bind_json(module);
  bind_examples(module);
  bind_arrays(module);
  bind_text(module);
  bind_tokens(module);
  bind_files(module);
  bind_rows(module);
  bind_collector(module);
  bind_delivery(module);
}
