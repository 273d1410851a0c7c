#include "link/pool/shared_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstring>

#include "base/units.hpp"
#include "device/cpu/host.hpp"
#include "device/cpu/memory.hpp"
#include "fullwarp/link/error.hpp"

namespace fullwarp::link {

SharedFile::SharedFile(std::size_t bytes)
    : descriptor_(::memfd_create("fullwarp-link", MFD_CLOEXEC | MFD_ALLOW_SEALING)), size_(bytes) {
  if (!descriptor_.is_open() || ::ftruncate(descriptor(), static_cast<off_t>(bytes)) != 0 ||
      ::fcntl(descriptor(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0)
    throw Error(
        fmt::format("cannot make {} of shared memory: {}", format_bytes(bytes), std::strerror(errno)));
  map(descriptor());
}

SharedFile::SharedFile(const Descriptor& descriptor, std::size_t bytes) : size_(bytes) {
  struct stat status{};
  const int seals = ::fcntl(descriptor.get(), F_GET_SEALS);
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || ::fstat(descriptor.get(), &status) != 0 ||
      static_cast<std::size_t>(status.st_size) != bytes)
    throw FrameError(FrameError::Kind::malformed,
                     "the publisher's memory is not sealed at the size that it gave");
  map(descriptor.get());
}

void SharedFile::map(int descriptor) {
  void* base = ::mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, descriptor, 0);
  if (base == MAP_FAILED)
    throw OutOfMemory(
        fmt::format("cannot map {} of shared memory: {}", format_bytes(size_), std::strerror(errno)));
  base_ = static_cast<std::byte*>(base);
}

SharedFile::~SharedFile() { ::munmap(base_, size_); }

void back_pages(int file, std::size_t offset, std::size_t bytes) {
  cpu::require_room(bytes, cpu::Host().available_memory());
  // In pieces: a signal undoes the call that it interrupts, so a long one might never end.
  constexpr std::size_t kPiece = 8 * kMiB;
  for (std::size_t done = 0; done < bytes;) {
    const std::size_t piece = std::min(kPiece, bytes - done);
    if (::fallocate(file, 0, static_cast<off_t>(offset + done), static_cast<off_t>(piece)) == 0) {
      done += piece;
    } else if (const int error = errno; error != EINTR) {
      unback_pages(file, offset, bytes);
      throw OutOfMemory(
          fmt::format("the host cannot back another {}: {}", format_bytes(bytes), std::strerror(error)));
    }
  }
}

void unback_pages(int file, std::size_t offset, std::size_t bytes) {
  ::fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
              static_cast<off_t>(bytes));
}

}  // namespace fullwarp::link
