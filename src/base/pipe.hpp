#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <string>

#include "base/descriptor.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp {

struct Pipe {
  Descriptor reader, writer;
};

/// No child inherits an end unless it is given it. `flags` are those of pipe2.
[[nodiscard]] inline Pipe make_pipe(int flags = 0) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC | flags) != 0)
    throw Error(std::string("cannot make a pipe: ") + std::strerror(errno));
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

}  // namespace fullwarp
