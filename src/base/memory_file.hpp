#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <string_view>

#include "base/descriptor.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp {

/// For a child's standard streams: unlike a pipe, it takes any amount without a reader.
[[nodiscard]] inline Descriptor memory_file(std::string_view bytes) {
  Descriptor file(::memfd_create("fullwarp", MFD_CLOEXEC));
  if (!file.is_open() ||
      ::pwrite(file.get(), bytes.data(), bytes.size(), 0) != static_cast<ssize_t>(bytes.size()))
    throw Error(
        "cannot make a file in memory for a child process: too many files are open, or memory is short");
  return file;
}

}  // namespace fullwarp
