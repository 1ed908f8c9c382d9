// Reading many short ranges of local files. In Python, each system call gives up the GIL and must
// win it back, which costs more than the read.
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "../common/mapped.h"
#include "convert.h"

#ifndef _WIN32
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#endif
#ifdef __APPLE__
#define st_mtim st_mtimespec
#endif

namespace feedline {
namespace {

// A path, the size and the time in nanoseconds that the file must have, and bytes [start, stop).
using Range = std::tuple<nb::bytes, int64_t, int64_t, int64_t, int64_t>;

bool append([[maybe_unused]] const char* path, [[maybe_unused]] const Range& range,
            [[maybe_unused]] Buffer<uint8_t>& data) {
#ifdef _WIN32
  return false;
#else
  const auto& [_, size, time, start, stop] = range;
  const int file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (file < 0) return false;
  struct stat now;
  const bool sound = pread(file, data.extend(stop - start), stop - start, start) == stop - start &&
                     fstat(file, &now) == 0 && now.st_size == size &&
                     now.st_mtim.tv_sec * int64_t{1'000'000'000} + now.st_mtim.tv_nsec == time;
  close(file);
  return sound;
#endif
}

// The ranges end to end, or None if anything is amiss.
nb::object read_ranges(const std::vector<Range>& ranges) {
  std::vector<const char*> paths;
  size_t total = 0;
  for (const auto& [path, size, time, start, stop] : ranges) {
    if (start < 0 || stop < start) return nb::none();
    paths.push_back(path.c_str());
    total += stop - start;
  }
  Buffer<uint8_t> data;
  data.reserve(total);
  const bool sound = without_gil([&] {
    for (size_t i = 0; i < ranges.size(); ++i)
      if (!append(paths[i], ranges[i], data)) return false;
    return true;
  });
  return sound ? to_numpy(data) : nb::none();
}

// Keeps the map and the flag alive for as long as they are watched.
struct WatchedMap {
  WatchedMap(nb::handle buffer, nb::handle flag, int64_t number)
      : map(buffer), faulted(flag), watch(map.bytes(), only(faulted), number) {}

  static int64_t* only(const Borrowed<int64_t>& flag) {
    if (flag.span().size() != 1) throw nb::value_error("the flag is one int64");
    return const_cast<int64_t*>(flag.span().data());
  }

  Borrowed<char> map;
  Borrowed<int64_t> faulted;
  MapWatch watch;
};

}  // namespace

void bind_files(nb::module_& module) {
  module.def("read_ranges", read_ranges);
  nb::class_<WatchedMap>(module, "MapWatch").def(nb::init<nb::handle, nb::handle, int64_t>());
}

}  // namespace feedline
