#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "../common/crc32c.h"
#include "../common/frames.h"
#include "convert.h"

namespace feedline {
namespace {

template <class Scanner>
nb::tuple run_scan(Scanner scanner) {
  Frames frames = without_gil(scanner);
  return nb::make_tuple(to_numpy(frames.starts), to_numpy(frames.ends), frames.damaged,
                        frames.consumed, frames.lines);
}

}  // namespace

void bind_formats(nb::module_& module) {
  nb::enum_<Damage>(module, "Damage")
      .value("TOO_LONG", Damage::TooLong)
      .value("TRUNCATED", Damage::Truncated)
      .value("LENGTH_CRC", Damage::LengthCrc)
      .value("PAYLOAD_CRC", Damage::PayloadCrc)
      .value("UNCLOSED_QUOTE", Damage::UnclosedQuote)
      .value("STRAY_QUOTE", Damage::StrayQuote);
  nb::class_<Scan>(module, "Scan").def(nb::init<bool, bool, size_t, size_t>());

  module.def("crc32c", [](Data data) { return crc32c(data.bytes()); });
  module.def("crc32c_portable", [](Data data) { return PortableCrc{}(data.bytes()); });

  module.def("starts_with_record", [](Data data) { return starts_with_record(data.bytes()); });
  module.def("frame_record", [](Data payload) {
    const Bytes bytes = payload.bytes();
    nb::bytes record(nullptr, kRecordHeader + bytes.size() + kRecordFooter);
    auto* out = reinterpret_cast<uint8_t*>(PyBytes_AsString(record.ptr()));
    std::ranges::copy(bytes, out + kRecordHeader);
    seal_record(out, bytes.size());
    return record;
  });

  module.def("scan_records", [](Data data, const Scan& scan) {
    return run_scan([&] { return scan_records(data.bytes(), scan); });
  });
  module.def("scan_lines", [](Data data, const Scan& scan, char newline, bool skip_blank) {
    return run_scan([&] { return scan_lines(data.bytes(), scan, newline, skip_blank); });
  });

  module.def("pack", [](Data data, Integers starts, Integers ends) {
    Packed packed = without_gil([&] { return pack({data.bytes(), starts.span(), ends.span()}); });
    return to_numpy(packed);
  });
}

}  // namespace feedline
