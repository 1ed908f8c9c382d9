// The bindings of `feedline._media`. It is a module of its own, so that only those who read images
// or tar files load libjpeg-turbo.
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "../bindings/convert.h"
#include "jpeg.h"
#include "tar.h"

using namespace feedline;

namespace {

template <class T>
nb::object as_array(Buffer<T>& buffer) {
  const size_t size = buffer.size();
  T* data = buffer.release();
  const nb::capsule owner(data, [](void* memory) noexcept { std::free(memory); });
  return nb::ndarray<nb::numpy, T>(data, {size}, owner).cast();
}

// One image to make, from Python's (source, transform, result).
struct Job {
  using Numbers = std::array<int64_t, sizeof(Transform) / sizeof(int64_t)>;
  using Result = nb::ndarray<uint8_t, nb::c_contig, nb::device::cpu>;

  Borrowed<char> source;
  Transform transform;
  Result result;

  Job(nb::handle job, size_t channels)
      : source(job[0]),
        transform(load<Transform>(nb::cast<Numbers>(job[1]).data())),
        result(nb::cast<Result>(job[2], false)) {
    if (!transform.valid() || result.size() != transform.y.output * transform.x.output * channels)
      throw nb::value_error("the transform does not fit the image or the result");
  }
};

std::vector<Job> jobs_in(nb::list given, size_t channels) {
  if (channels != 1 && channels != 3 && channels != 4) throw nb::value_error("wrong channels");
  std::vector<Job> jobs;
  for (nb::handle job : given) jobs.emplace_back(job, channels);
  return jobs;
}

nb::object jpeg_header(Data file) {
  const JpegHeader header = read_jpeg_header(file.bytes());
  if (!header.orientation) return nb::none();
  return nb::make_tuple(header.height, header.width, header.orientation);
}

std::vector<std::string> decode_jpegs(nb::list given, size_t channels) {
  const std::vector<Job> jobs = jobs_in(given, channels);
  const ReleasedGil released;
  JpegDecoder decoder(channels);
  std::vector<std::string> faults;
  for (const Job& job : jobs)
    faults.push_back(decoder.decode(job.source.bytes(), job.transform, job.result.data()));
  return faults;
}

void resize(nb::list given, size_t channels) {
  const std::vector<Job> jobs = jobs_in(given, channels);
  const ReleasedGil released;
  Resizer resizer(channels);
  for (const auto& [source, transform, result] : jobs) {
    const size_t stride = transform.reduced(transform.x.full) * channels;
    if (source.bytes().size() != transform.reduced(transform.y.full) * stride)
      throw nb::value_error("an image is not of the size that its transform says");
    const auto* pixels = reinterpret_cast<const uint8_t*>(source.bytes().data());
    resizer.prepare(transform);
    resizer.resize({pixels, stride, 0, 0}, result.data());
  }
}

// `Scan` and `Damage` are the classes of `feedline._native`.
nb::tuple scan_tar(Data data, const Scan& scan) {
  Frames frames = scan_samples(data.bytes(), scan);
  nb::list damaged;
  for (const auto& [row, damage] : frames.damaged) damaged.append(nb::make_tuple(row, damage));
  return nb::make_tuple(as_array(frames.starts), as_array(frames.ends), damaged, frames.consumed,
                        frames.lines);
}

nb::tuple tar_files(Data data, Integers starts, Integers ends) {
  SampleFiles files = list_files({data.bytes(), starts.span(), ends.span()});
  nb::list extensions;
  for (const std::string& name : files.extensions)
    extensions.append(nb::bytes(name.data(), name.size()));
  return nb::make_tuple(nb::make_tuple(as_array(files.keys.data), as_array(files.keys.offsets)),
                        extensions, as_array(files.samples), as_array(files.kinds),
                        as_array(files.starts), as_array(files.ends));
}

}  // namespace

NB_MODULE(_media, module) {
  nb::set_leak_warnings(false);  // Python need not free every object before it exits.
  module.attr("LIBJPEG_TURBO") = libjpeg_version() ? nb::cast(libjpeg_version()) : nb::none();
  module.def("jpeg_header", jpeg_header);
  module.def("decode_jpegs", decode_jpegs);
  module.def("resize", resize);
  module.def("scan_tar", scan_tar);
  module.def("tar_files", tar_files);
}
