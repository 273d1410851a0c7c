#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/units.hpp"

namespace fullwarp {

/// What a short-lived program prints on standard output. Empty if it cannot start, fails, or runs past
/// `limit`. The program is looked up on PATH.
[[nodiscard]] std::optional<std::string> output_of(const std::vector<std::string>& command, Seconds limit);

/// Becomes `command`, keeping this process's id and open standard streams. It returns only by throwing.
[[noreturn]] void replace_process(const std::vector<std::string>& command);

}  // namespace fullwarp
