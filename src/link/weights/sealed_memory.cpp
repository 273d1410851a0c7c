#include "link/weights/sealed_memory.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstring>

#include "base/arithmetic.hpp"
#include "base/units.hpp"
#include "device/gpu/build_info.hpp"
#include "device/gpu/device.hpp"
#include "device/gpu/virtual_memory.hpp"
#include "link/pool/shared_file.hpp"
#include "link/wire/cursor.hpp"

namespace fullwarp::link {
namespace {

constexpr int kSeals = F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;

[[noreturn]] void refuse_memory(std::size_t bytes) {
  throw OutOfMemory(fmt::format("cannot share {} of memory: {}", format_bytes(bytes), std::strerror(errno)));
}

std::shared_ptr<std::byte> map_file(int file, std::size_t bytes, int sharing) {
  // Always writable: PyTorch ignores DLPack's read-only flag, and would crash.
  void* start = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, sharing | MAP_NORESERVE, file, 0);
  if (start == MAP_FAILED) refuse_memory(bytes);
  return {static_cast<std::byte*>(start), [bytes](std::byte* mapped) { ::munmap(mapped, bytes); }};
}

CloseOnForkDescriptor make_on_host(std::size_t bytes, const std::string& label,
                                   const std::function<void(std::byte*)>& fill) {
  CloseOnForkDescriptor file([&] { return ::memfd_create(label.c_str(), MFD_CLOEXEC | MFD_ALLOW_SEALING); });
  if (!file.is_open() || ::ftruncate(file.get(), static_cast<off_t>(bytes)) != 0) refuse_memory(bytes);
  back_pages(file.get(), 0, bytes);
  {
    const std::shared_ptr<std::byte> mapping = map_file(file.get(), bytes, MAP_SHARED | MAP_POPULATE);
    // A mapping in a child, which another thread may fork, would prevent the seal.
    ::madvise(mapping.get(), bytes, MADV_DONTFORK);
    fill(mapping.get());
  }
  if (::fcntl(file.get(), F_ADD_SEALS, kSeals) != 0) refuse_memory(bytes);
  return file;
}

}  // namespace

CloseOnForkDescriptor make_sealed_memory(Device device, std::size_t bytes, const std::string& label,
                                         const std::function<void(std::byte*)>& fill) {
  if (device.is_cuda()) {
    static_cast<void>(gpu::properties(device.index));
    if constexpr (gpu::kBuiltWithCuda) {
      gpu::VirtualRange range(device.index, bytes);
      range.create_chunk(round_up(bytes, range.granularity()), /*is_shareable=*/true);
      fill(range.base());
      return CloseOnForkDescriptor::copy_of(range.export_chunk(0));
    }
  }
  return make_on_host(bytes, label, fill);
}

std::shared_ptr<std::byte> map_sealed_memory([[maybe_unused]] Device device, const Descriptor& memory,
                                             std::size_t bytes) {
  if constexpr (gpu::kBuiltWithCuda) {
    if (device.is_cuda()) {
      auto range =
          std::make_unique<gpu::VirtualRange>(device.index, bytes, gpu::VirtualRange::Access::read_only);
      range->import_chunk(memory.get(), round_up(bytes, range->granularity()));
      std::byte* base = range->base();
      return {base, [range = range.release(), guard = ForkGuard()](std::byte*) {
                // A forked child has no context.
                if (guard.is_same_process()) delete range;
              }};
    }
  }
  const int seals = ::fcntl(memory.get(), F_GET_SEALS);
  if (struct stat status{}; seals < 0 || (seals & kSeals) != kSeals || ::fstat(memory.get(), &status) != 0 ||
                            static_cast<std::size_t>(status.st_size) != bytes)
    refuse_malformed("the sharer's memory is not sealed at the size that it gave");
  return map_file(memory.get(), bytes, MAP_PRIVATE);
}

}  // namespace fullwarp::link
