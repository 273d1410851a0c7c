#include "base/output_lock.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>
#include <system_error>

#include "base/output_path.hpp"
#include "base/text.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp {
namespace {

std::filesystem::path lock_path_for(const std::filesystem::path& output) {
  const std::filesystem::path target = link_target(output);
  const std::string name = target.filename();
  // A file's name has at most 255 bytes.
  constexpr std::size_t kLongestName = 200;
  const std::string stem =
      name.size() <= kLongestName ? name : std::to_string(std::hash<std::string>()(name));
  return target.parent_path() / fmt::format(".fullwarp-{}.lock", stem);
}

bool is_still_at(const Descriptor& file, const std::filesystem::path& path) {
  struct stat opened{};
  struct stat named{};
  return ::fstat(file.get(), &opened) == 0 && ::stat(path.c_str(), &named) == 0 &&
         opened.st_ino == named.st_ino;
}

}  // namespace

OutputLock::OutputLock(const std::filesystem::path& output) : path_(lock_path_for(output)) {
  // The last holder may remove the file between our opening it and our locking it.
  while (!file_.is_open() || !is_still_at(file_, path_)) {
    const int descriptor = ::open(path_.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (descriptor < 0) {
      const std::string cause = std::generic_category().message(errno);
      throw InvalidInput(fmt::format("{}: cannot write it: {}, for its lock {}", printable(output.native()),
                                     cause, quote(path_.native())));
    }
    file_ = Descriptor(descriptor);
    // Any other failure means a file system without locks, where results must still be written.
    if (::flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
      throw InvalidInput(fmt::format("another fullwarp is writing {} now. Wait for it, or name another file",
                                     quote(output.native())));
  }
}

OutputLock::~OutputLock() {
  if (is_still_at(file_, path_)) ::unlink(path_.c_str());
}

}  // namespace fullwarp
