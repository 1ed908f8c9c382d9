#include "convert.h"

using namespace feedline;

NB_MODULE(_native, module) {
  bind_formats(module);
  bind_examples(module);
  bind_strings(module);
  bind_text(module);
  bind_rows(module);
}
