#pragma once

#include <string>

#include "attention/sweep/backend.hpp"

namespace fullwarp::attn {

/// PyTorch's back ends. They exist only inside Python, which hands them to the commands.
struct Peers {
  std::string torch_version;
  Backends backends;
};

/// Throws `Unsupported`, saying what to install.
[[nodiscard]] Peers load_peers(Device device, int threads);

}  // namespace fullwarp::attn
