#pragma once

#include <string>
#include <vector>

namespace fullwarp::cli {

/// PyTorch's back ends must share a process with ours, so the command starts again inside a Python that
/// has PyTorch and this same build of the package. Throws `Unsupported`, saying what to install.
[[noreturn]] void hand_over_to_python(const std::vector<std::string>& arguments);

}  // namespace fullwarp::cli
