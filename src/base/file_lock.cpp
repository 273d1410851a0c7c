#include "base/file_lock.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>

#include <cerrno>
#include <system_error>

#include "base/text.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp {
namespace {

/// A closed descriptor if it would have had to wait.
Descriptor take_lock(const std::filesystem::path& path, int how) {
  Descriptor file(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  while (file.is_open()) {
    if (::flock(file.get(), how) == 0) return file;
    if (errno == EWOULDBLOCK) return {};
    if (errno != EINTR) break;
  }
  throw Error(
      fmt::format("cannot lock {}: {}", printable(path.native()), std::generic_category().message(errno)));
}

}  // namespace

std::optional<Descriptor> try_lock(const std::filesystem::path& path) {
  Descriptor file = take_lock(path, LOCK_EX | LOCK_NB);
  return file.is_open() ? std::optional(std::move(file)) : std::nullopt;
}

Descriptor lock_shared(const std::filesystem::path& path) { return take_lock(path, LOCK_SH); }

Descriptor lock_exclusive(const std::filesystem::path& path) { return take_lock(path, LOCK_EX); }

}  // namespace fullwarp
