#pragma once

#include <vector>

#include "command/command.hpp"

namespace fullwarp::cli {

/// Runs the command that the arguments name, and gives its exit status. It prints every error itself.
[[nodiscard]] int dispatch(const command::Invocation& invocation,
                           const std::vector<command::Command>& commands);

}  // namespace fullwarp::cli
