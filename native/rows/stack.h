// Stacking columns of numbers into the rows of a matrix.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace feedline {

// A type is its letter in Arrow's C data interface: c, s, i and l for signed integers of 1 to 8
// bytes, their capitals for unsigned ones, f for float and g for double.
struct NumberColumn {
  char type;
  const void* values;
  size_t offset;  // in values
};

// The bytes of one value, or 0 for any other letter.
size_t size_of_type(char type);

// Rows [first, first + count) of some columns, which are to become a row-major matrix. Its `type`
// is float, or an integer type that holds all the columns' types.
struct Unstacked {
  std::span<const NumberColumn> columns;
  size_t first = 0, count = 0;
  char type = 0;

  size_t row_size() const { return columns.size() * size_of_type(type); }
  // Whether `stack` succeeds for any values.
  bool always_fits() const;
  // Returns false if float would change an integer or overflow.
  bool stack(void* matrix) const;
  // Row i goes to row places[i] of the matrix, or nowhere if that is kNowhere. It must always fit.
  void scatter(const uint32_t* places, uint8_t* matrix) const;
};

constexpr uint32_t kNowhere = UINT32_MAX;

// Like `Unstacked::scatter`, for rows that are stacked already. `known` places may be looked at.
void scatter_rows(const void* rows, size_t count, size_t row_size, const uint32_t* places,
                  size_t known, uint8_t* matrix);

}  // namespace feedline
