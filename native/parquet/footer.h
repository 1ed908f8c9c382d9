// The sizes and counts in a Parquet footer. PyArrow has them too, but as a Python object for each
// column chunk, and making one of those aborts the process if the footer is damaged.
#pragma once

#include "../common/buffer.h"

namespace feedline {

// formats/parquet/footer.py has the same members. One that the footer lacks is -1.
struct ColumnChunk {
  int64_t type = -1;      // the physical type's number
  int64_t encodings = 0;  // a bit for each encoding's number
  int64_t values = -1, nulls = -1;
  int64_t compressed = -1, uncompressed = -1;
  int64_t string_bytes = -1;  // of all the values, once they are decoded
  int64_t data_page = -1, dictionary_page = -1;
  int64_t longest_extreme = -1;  // the bytes of the least or the greatest value
  int64_t codec = -1;
};

// Each row group's column chunks in turn, from a FileMetaData in Thrift's compact protocol. Throws
// std::invalid_argument if it is malformed.
Buffer<int64_t> column_chunks(Bytes footer);

}  // namespace feedline
