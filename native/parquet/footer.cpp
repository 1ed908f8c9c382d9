#include "footer.h"

#include "thrift.h"

namespace feedline {
namespace {

using namespace thrift;

// The field numbers below are those of parquet.thrift.
void read_statistics(Thrift& in, int type, ColumnChunk& chunk) {
  in.fields(type, [&](int id, int field) {
    if (id == 3)
      chunk.nulls = in.integer(field);
    else if (id == 1 || id == 2 || id == 5 || id == 6)
      chunk.longest_extreme = std::max<int64_t>(chunk.longest_extreme, in.binary(field).size());
    else
      in.skip(field);
  });
}

void read_column_metadata(Thrift& in, int type, ColumnChunk& chunk) {
  const auto encoding = [&](int item) { chunk.encodings |= int64_t{1} << (in.integer(item) & 31); };
  in.fields(type, [&](int id, int field) {
    switch (id) {
      case 1: chunk.type = in.integer(field); break;
      case 2: in.items(field, encoding); break;
      case 4: chunk.codec = in.integer(field); break;
      case 5: chunk.values = in.integer(field); break;
      case 6: chunk.uncompressed = in.integer(field); break;
      case 7: chunk.compressed = in.integer(field); break;
      case 9: chunk.data_page = in.integer(field); break;
      case 11: chunk.dictionary_page = in.integer(field); break;
      case 12: read_statistics(in, field, chunk); break;
      case 16: in.field(field, 1, [&](int size) { chunk.string_bytes = in.integer(size); }); break;
      default: in.skip(field);
    }
  });
}

}  // namespace

Buffer<int64_t> column_chunks(Bytes footer) {
  Buffer<int64_t> chunks;
  Thrift in(footer);
  const auto column = [&](int type) {
    ColumnChunk chunk;
    in.field(type, 3, [&](int metadata) { read_column_metadata(in, metadata, chunk); });
    chunks.append(&chunk, sizeof chunk / sizeof(int64_t));
  };
  const auto row_group = [&](int type) {
    in.field(type, 1, [&](int columns) { in.items(columns, column); });
  };
  in.field(kStruct, 4, [&](int groups) { in.items(groups, row_group); });
  return chunks;
}

}  // namespace feedline
