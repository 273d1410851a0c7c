#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "base/process.hpp"

namespace fullwarp::jobs {

/// The agent's shared library, which is built into the command so that no installation can lack it.
[[nodiscard]] std::string_view agent_library();

/// The variables that have the driver load the agent. It is unpacked into the cache, or else into
/// `spare_folder`. Throws `Unsupported`, saying why it cannot be used.
[[nodiscard]] Variables injection_variables(const std::filesystem::path& spare_folder);

}  // namespace fullwarp::jobs
