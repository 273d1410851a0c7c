#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <string_view>

#include "base/descriptor.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp::jobs {

/// For a child's standard input: unlike a pipe, it takes any amount without a reader.
[[nodiscard]] inline Descriptor memory_file(std::string_view bytes) {
  Descriptor file(::memfd_create("fullwarp", MFD_CLOEXEC));
  if (::pwrite(file.get(), bytes.data(), bytes.size(), 0) != static_cast<ssize_t>(bytes.size()))
    throw Error("cannot hand a child process its input: too many files are open, or memory is short");
  return file;
}

}  // namespace fullwarp::jobs
