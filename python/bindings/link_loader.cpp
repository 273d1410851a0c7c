#include <fmt/core.h>
#include <nanobind/stl/string.h>
#include <sys/mman.h>

#include <cerrno>
#include <cstring>

#include "bindings/link.hpp"
#include "link/memory_files.hpp"
#include "link/wire/checksum.hpp"

namespace fullwarp::python {
namespace {

/// Python's own `mmap` keeps a descriptor for each mapping, and a loader has hundreds.
class ReadMapping {
 public:
  ReadMapping(int file, off_t offset, std::size_t size)
      : start_(::mmap(nullptr, size, PROT_READ, MAP_SHARED | MAP_POPULATE, file, offset)), size_(size) {
    if (start_ == MAP_FAILED) throw OutOfMemory(fmt::format("cannot map a batch: {}", std::strerror(errno)));
  }
  ReadMapping(const ReadMapping&) = delete;
  ReadMapping& operator=(const ReadMapping&) = delete;
  ~ReadMapping() { ::munmap(start_, size_); }

  [[nodiscard]] std::size_t size() const { return size_; }

  [[nodiscard]] std::size_t fill(nb::handle buffer, std::size_t at) const {
    const HeldBytes held(buffer);
    const link::Bytes bytes = held.bytes();
    if (held.is_read_only() || at > size_ || bytes.size() > size_ - at)
      throw InvalidInput("the buffer is read-only, or longer than the rest of the mapping");
    const WithoutGil unlocked;
    std::memcpy(const_cast<std::byte*>(bytes.data()), static_cast<const std::byte*>(start_) + at,
                bytes.size());
    return bytes.size();
  }

 private:
  void* start_;
  std::size_t size_;
};

nb::list find_memory_files(const std::string& prefix) {
  nb::list files;
  for (const link::OpenMemoryFile& file : link::find_memory_files(prefix))
    files.append(nb::make_tuple(file.path, file.label));
  return files;
}

}  // namespace

void bind_link_loader(nb::module_& module) {
  nb::class_<ReadMapping>(module, "ReadMapping")
      .def(nb::init<int, off_t, std::size_t>())
      .def_prop_ro("size", &ReadMapping::size)
      .def("fill", &ReadMapping::fill);
  module.def("find_memory_files", &find_memory_files);
  module.def("checksum", [](nb::handle buffer) { return link::checksum(HeldBytes(buffer).bytes()); });
}

}  // namespace fullwarp::python
