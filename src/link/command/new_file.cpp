#include "link/command/new_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <random>

#include "base/error_context.hpp"
#include "base/files.hpp"
#include "base/text.hpp"

namespace fullwarp::link {
namespace {

/// Gives 0, or the error.
int move_without_replacing(const char* from, const char* to) {
  if (::renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE) == 0) return 0;
  // NFS lacks that flag, and FAT lacks links.
  int error = errno;
  if (error == EINVAL) error = ::link(from, to) == 0 ? 0 : errno;
  ::unlink(from);
  return error;
}

}  // namespace

void write_new_file(const std::filesystem::path& path,
                    const std::function<void(const std::filesystem::path& temporary)>& write) {
  const std::filesystem::path folder = std::filesystem::absolute(path).parent_path();
  const std::filesystem::path temporary =
      folder / fmt::format(".fullwarp-{}-{:x}.part", ::getpid(), std::random_device()());
  with_context("cannot store " + quote(path.native()), [&] {
    write(temporary);
    const int error = move_without_replacing(temporary.c_str(), path.c_str());
    if (error == EEXIST)
      throw InvalidInput("another file has taken that name, and is kept. Give each receiver its own folder");
    if (error != 0) throw InvalidInput(std::strerror(error));
    File::open(folder).flush_to_disk();
  });
}

}  // namespace fullwarp::link
