#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace fullwarp::attn {

/// The command that runs `script` in a Python that has PyTorch, and a fullwarp package of the same build as
/// the `executable` that is running. Throws `Unsupported`, saying what to install.
[[nodiscard]] std::vector<std::string> python_with_torch(const std::filesystem::path& executable,
                                                         std::string_view script);

}  // namespace fullwarp::attn
