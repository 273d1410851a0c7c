#pragma once

#include <string>
#include <vector>

namespace fullwarp {

/// The program and arguments that run a user's command line.
[[nodiscard]] std::vector<std::string> shell_words(const std::string& line);

}  // namespace fullwarp
