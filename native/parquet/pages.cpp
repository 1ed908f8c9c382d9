#include "pages.h"

#include <numeric>

#include "thrift.h"

namespace feedline::parquet {
namespace {

// The numbers of pages, encodings and fields are those of parquet.thrift.
enum { kDataPage = 0, kDictionaryPage = 2, kDataPageV2 = 3 };
enum { kPlain = 0, kPlainDictionary = 2, kRle = 3, kRleDictionary = 8 };
enum { kType = 1, kUncompressedSize, kCompressedSize, kCrc };  // the numbers in a PageHeader
enum { kV1Header = 5, kDictionaryHeader = 7, kV2Header = 8 };  // the structs, of which it has one

constexpr size_t kHead = 256;        // holds a page's header
constexpr size_t kJoined = 1 << 20;  // Columns are decompressed once they come to this.
constexpr size_t kMostPage = 64 << 20;
constexpr size_t kMostSpare = 1 << 20;  // of decoded bytes that wait for a later batch
constexpr size_t kMostKept = 4 << 20;   // of a thread's buffer, between batches

struct Header {
  size_t type, size, uncompressed, compressed, count, encoding;
  size_t level_encoding = kRle, level_bytes = 0, nulls = 0;
  bool is_compressed = true;
  std::optional<uint32_t> crc{};  // of all that follows the header
};

// Declines any field that it does not know.
Header read_header(Bytes head) try {
  using namespace thrift;
  Thrift in(head);
  size_t outer[4] = {}, inner[7] = {};  // the numbers of the header and of its struct, by field
  unsigned outer_seen = 0, inner_seen = 0;
  bool is_compressed = true;
  std::optional<uint32_t> crc;
  const auto number = [&](int id, int type, size_t* to, unsigned& seen) {
    const int64_t value = in.integer(type);
    require(type == kI32 && 0 <= value && value <= INT32_MAX);
    to[id] = value, seen |= 1u << id;
  };
  int kind = 0;
  in.fields(kStruct, [&](int id, int type) {
    if (kType <= id && id <= kCompressedSize) return number(id, type, outer, outer_seen);
    if (id == kCrc) {
      crc = static_cast<uint32_t>(in.integer(type));
      return require(type == kI32);
    }
    require(!kind && (id == kV1Header || id == kDictionaryHeader || id == kV2Header));
    kind = id;
    // Each struct begins with its numbers. A flag and statistics may follow.
    const int numbers = kind == kV1Header ? 4 : kind == kDictionaryHeader ? 2 : 6;
    const int flag = kind == kV1Header ? 0 : numbers + 1;
    const int statistics = kind == kV1Header ? 5 : kind == kV2Header ? 8 : 0;
    in.fields(type, [&](int member, int field) {
      require(member > 0);
      if (member <= numbers) return number(member, field, inner, inner_seen);
      if (member == statistics) return in.skip(field);
      require(member == flag && (field == kTrue || field == kFalse));
      if (kind == kV2Header) is_compressed = field == kTrue;
    });
    require(inner_seen == (2u << numbers) - 2);
  });
  const size_t type = kind == kV1Header           ? kDataPage
                      : kind == kDictionaryHeader ? kDictionaryPage
                                                  : kDataPageV2;
  require(kind && outer_seen == 0b1110 && outer[kType] == type);
  const size_t size = head.size() - in.left(), count = inner[1];
  Header header{type, size, outer[kUncompressedSize], outer[kCompressedSize], count, inner[2]};
  header.crc = crc;
  if (type == kDataPage) header.level_encoding = inner[3];
  if (type == kDataPageV2) {
    const size_t rows = inner[3], repetition_bytes = inner[6];
    require(rows == count && !repetition_bytes);
    header.nulls = inner[2], header.encoding = inner[4], header.level_bytes = inner[5];
    header.is_compressed = is_compressed;
  }
  require(header.level_bytes <= std::min(header.compressed, header.uncompressed));
  return header;
} catch (const std::invalid_argument&) {
  throw Declined();
}

// Whether Snappy's elements make `size` bytes, and copy none from before the first of those.
bool stands_alone(Bytes elements, size_t size) {
  Reader in(elements);
  uint64_t made = 0;
  const auto number = [&](size_t bytes) {
    uint64_t value = 0, shift = 0;
    for (const uint8_t byte : in.take(bytes)) value |= uint64_t{byte} << 8 * shift++;
    return value;
  };
  while (!in.done()) {
    const unsigned tag = in.fixed<uint8_t>(), kind = tag & 3, high = tag >> 2;
    if (kind == 0) {
      made += in.take(1 + (high < 60 ? high : number(high - 59))).size();
    } else {
      if ((kind == 1 ? tag >> 5 << 8 | number(1) : number(2 * kind - 2)) > made) return false;
      made += kind == 1 ? 4 + (high & 7) : 1 + high;
    }
  }
  return in.ok() && made == size;
}

struct Page {
  Header header;
  Column* column;
  char* output;
  bool joined;          // Otherwise its body is stored.
  size_t levels, body;  // where they start
  bool ends_its_column;
};

// One batch's work. Calling the decompressor takes the GIL, so many pages are joined into one
// stream for it. A mark follows each, which shows that it had the size that its header gave.
class Batch {
 public:
  Batch(Codec codec, size_t rows, size_t left, const Source& source)
      : codec_(codec), rows_(rows), left_(left), source_(source) {
    restart();
  }

  void fetch(Column& column, char* output) {
    char head[kHead];
    if (column.fetched < rows_) source_.read(column.at, head_size(column), head);
    while (column.fetched < rows_) fetch_page(column, output, head);
  }

  void flush() {
    Bytes made;
    if (size_) {
      if (codec_ == kSnappy)  // Its stream starts with the size, as a varint.
        for (size_t i = 0; i < 5; ++i)
          joined_[i] = static_cast<char>((size_ >> 7 * i & 0x7f) | (i < 4 ? 0x80 : 0));
      made = source_.decompress({joined_.data(), joined_.size()}, size_);
      require(made.size() == size_);
    }
    stored_.fill(kPadding, 0);
    const Bytes stored(stored_.data(), stored_.size());
    for (const Page& page : pages_) {
      const size_t size = page.header.uncompressed - page.header.level_bytes;
      if (page.joined) require(load<uint64_t>(&made[page.body + size]) == mark(page.body + size));
      const Bytes levels = stored.substr(page.levels, page.header.level_bytes);
      const Bytes body = (page.joined ? made : stored).substr(page.body, size);
      page.column->width == 4 ? decode<uint32_t>(page, levels, body)
                              : decode<uint64_t>(page, levels, body);
    }
    for (const Page& page : pages_) {
      Column& column = *page.column;
      if (page.header.type != kDictionaryPage || !column.dictionary) continue;
      column.kept.append(column.dictionary->data(), column.dictionary->size());
      column.dictionary = Bytes(column.kept.data(), column.kept.size());
    }
    restart();
  }

 private:
  static uint64_t mark(uint64_t place) { return (place + 1) * 0x9e3779b97f4a7c15; }
  static size_t head_size(const Column& column) {
    return std::min<uint64_t>(kHead, column.end - column.at);
  }

  void restart() {
    for (Buffer<char>* buffer : {&stored_, &joined_}) {
      if (buffer->size() > kMostKept) *buffer = {};
      buffer->truncate(0);
    }
    pages_.clear(), size_ = 0;
    if (codec_ == kSnappy) joined_.extend(5);
  }

  // `head` has the start of this page, and gets that of the next.
  void fetch_page(Column& column, char* output, char* head) {
    const Bytes known(head, head_size(column));
    const Header header = read_header(known);
    require(header.size + header.compressed <= column.end - column.at);
    const uint64_t most = std::min<uint64_t>(kMostPage, 16 * uint64_t{header.count} + 4096);
    require(std::max(header.compressed, header.uncompressed) <= most);
    if (header.type == kDictionaryPage) {
      require(!column.begun);
    } else {
      require(header.count && header.count <= left_ - column.fetched);
      column.fetched += header.count;
      require(column.fetched <= rows_ + kMostSpare / column.width);
    }
    column.begun = true;

    const size_t size = header.uncompressed - header.level_bytes;
    size_t compressed = header.compressed - header.level_bytes;
    const bool joined = codec_ != kUncompressed && header.is_compressed && compressed;
    require(joined || compressed == size);
    // The first page of a stream needs no `stands_alone`, which is slow if it compresses well.
    const bool leads = codec_ == kSnappy && size >= kJoined / 8 && compressed < size - size / 16;
    // A dictionary that is decompressed with all of its column's pages need not be copied.
    const bool within = !pages_.empty() && pages_.back().column == &column;
    if (leads || size_ + stored_.size() >= (within ? 2 : 1) * kJoined) flush();

    pages_.push_back({header, &column, output, joined, stored_.size(),
                      joined ? size_ : stored_.size() + header.level_bytes,
                      column.fetched == left_});
    uint64_t at = column.at + header.size;
    column.at = at + header.compressed;
    if (header.level_bytes)
      source_.read(at, header.level_bytes, stored_.extend(header.level_bytes));
    at += header.level_bytes;
    char start[5];  // Snappy's varint, which a joined page goes without
    size_t dropped = 0;
    if (joined && codec_ == kSnappy) {
      const size_t length = std::min(sizeof start, compressed);
      const size_t skip = header.size + header.level_bytes;
      if (skip + length <= known.size())
        std::memcpy(start, head + skip, length);
      else
        source_.read(at, length, start);
      Reader in({start, length});
      require(in.varint(5) == size && in.ok());
      dropped = length - in.left();
      at += dropped, compressed -= dropped;
    }
    Buffer<char>& buffer = joined ? joined_ : stored_;
    const size_t next = head_size(column);
    char* const to = buffer.extend(compressed + kHead);
    source_.read(at, compressed + next, to);
    std::memcpy(head, to + compressed, next);
    buffer.truncate(buffer.size() - kHead);
    if (header.crc) {
      const Bytes levels(stored_.data() + pages_.back().levels, header.level_bytes);
      require(source_.crc32({levels, {start, dropped}, {to, compressed}}) == *header.crc);
    }
    if (!joined) return;

    require(codec_ != kSnappy || !size_ || stands_alone({to, compressed}, size));
    // What comes before 8 bytes as they are: a literal's tag, or a frame's and a block's header.
    const Bytes prefix = codec_ == kSnappy ? "\x1c" : Bytes("\x28\xb5\x2f\xfd\x20\x08\x41\0\0", 9);
    const uint64_t end = mark(size_ + size);
    joined_.append(prefix.data(), prefix.size());
    joined_.append(&end, sizeof end);
    size_ += size + sizeof end;
    static_assert(sizeof end >= kPadding);
  }

  template <class T>
  void decode(const Page& page, Bytes levels, Bytes body) {
    const Header& header = page.header;
    Column& column = *page.column;
    const size_t count = header.count;
    if (header.type == kDictionaryPage) {
      require(header.encoding == kPlain || header.encoding == kPlainDictionary);
      require(body.size() == uint64_t{count} * sizeof(T));
      column.dictionary = body;
      return;
    }

    Reader in(body);
    if (column.nullable && header.type == kDataPage) levels = in.take(in.fixed<uint32_t>());
    require(in.ok() && (column.nullable ? header.level_encoding == kRle : levels.empty()));
    size_t present = count;
    uint8_t* valid = nullptr;
    if (column.nullable && !all_present(levels, count)) {
      column.valid.fill(column.decoded - column.valid.size(), 1);
      look_up<uint8_t>(levels, 1, Bytes("\0\1", 2), count, valid = column.valid.extend(count));
      present = std::accumulate(valid, valid + count, uint32_t{0});
    }
    require(header.type == kDataPage || header.nulls == count - present);

    const size_t inside = std::min(count, rows_ - column.decoded);
    T* const output = reinterpret_cast<T*>(page.output) + column.decoded;
    Buffer<T> whole;
    T* const to = inside == count ? output : whole.extend(count);
    if (header.encoding == kPlain) {
      require(in.left() == uint64_t{present} * sizeof(T));
      copy_bytes(to, in.take(in.left()).data(), present * sizeof(T));
    } else {
      require(header.encoding == kPlainDictionary || header.encoding == kRleDictionary);
      const size_t bits = in.fixed<uint8_t>();
      require(column.dictionary && in.ok());
      look_up<T>(in.take(in.left()), bits, *column.dictionary, present, to);
    }
    spread(to, present, valid, count);
    if (inside < count) {
      std::copy_n(to, inside, output);
      column.spare.append(to + inside, (count - inside) * sizeof(T));
    }
    column.decoded += count;
    if (page.ends_its_column) column.dictionary.reset(), column.kept = {};
  }

  static inline thread_local Buffer<char> stored_, joined_;
  const Codec codec_;
  const size_t rows_, left_;
  const Source& source_;
  std::vector<Page> pages_;
  size_t size_ = 0;  // of `joined_`, decompressed
};

template <class T>
void drop_front(Buffer<T>& buffer, size_t count) {
  Buffer<T> rest;
  if (count < buffer.size()) rest.append(buffer.data() + count, buffer.size() - count);
  buffer = std::move(rest);
}

Buffer<uint8_t> take_bitmap(Buffer<uint8_t>& valid, size_t rows) {
  Buffer<uint8_t> bitmap;
  if (valid.size() && std::memchr(valid.data(), 0, std::min(rows, valid.size()))) {
    const size_t size = valid.size();
    valid.fill(std::max(rows + 8, size) - size, 1);
    for (size_t i = 0; i < rows; i += 8)  // The product gathers each byte's lowest bit.
      bitmap.push(static_cast<uint8_t>(load<uint64_t>(&valid[i]) * 0x0102040810204080 >> 56));
    valid.truncate(size);
  }
  drop_front(valid, rows);
  return bitmap;
}

}  // namespace

PageDecoder::PageDecoder(std::vector<Column> columns, Codec codec, size_t rows)
    : columns_(std::move(columns)), codec_(codec), left_(rows) {}

std::vector<Buffer<uint8_t>> PageDecoder::read(size_t rows,
                                               std::span<const std::span<char>> outputs,
                                               const Source& source) {
  const size_t left = std::exchange(left_, 0);  // It stays 0 if this throws.
  require(rows && rows <= left && outputs.size() == columns_.size());
  Batch batch(codec_, rows, left, source);
  for (size_t i = 0; i < columns_.size(); ++i) {
    Column& column = columns_[i];
    require(column.at <= column.end && (column.width == 4 || column.width == 8));
    require(outputs[i].size() / column.width == rows);
    const size_t ready = std::min(column.spare.size(), rows * column.width);
    copy_bytes(outputs[i].data(), column.spare.data(), ready);
    drop_front(column.spare, ready);
    batch.fetch(column, outputs[i].data());
  }
  batch.flush();
  std::vector<Buffer<uint8_t>> bitmaps;
  for (Column& column : columns_) {
    bitmaps.push_back(take_bitmap(column.valid, rows));
    column.fetched -= rows, column.decoded -= rows;
  }
  left_ = left - rows;
  if (!left_) columns_.clear();
  return bitmaps;
}

}  // namespace feedline::parquet
