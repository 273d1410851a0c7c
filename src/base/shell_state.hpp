#pragma once

#include "base/shell_syntax.hpp"

namespace fullwarp {

/// Whether a line ends by changing its shell's folder, variables or the like. Such a line is written for the
/// lines after it, and is lost on them if each has a shell of its own.
[[nodiscard]] bool ends_in_state_change(std::span<const ShellPipeline> list);

}  // namespace fullwarp
