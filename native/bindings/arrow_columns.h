#pragma once

#include <vector>

#include "../rows/stack.h"
#include "convert.h"

namespace feedline {

// Some columns of an Arrow record batch, which are to become a matrix of `type`.
struct ArrowColumns {
  nb::object owner;
  std::vector<NumberColumn> columns;
  size_t rows;
  char type;

  Unstacked slice(size_t start, size_t count) const {
    if (start > rows || count > rows - start) throw nb::index_error("no such rows");
    return {columns, start, count, type};
  }
};

}  // namespace feedline
