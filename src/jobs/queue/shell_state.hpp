#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/shell_syntax.hpp"

namespace fullwarp::jobs {

/// A line that ends by changing its shell's folder, variables or the like is written for the lines after it,
/// but each job has a shell of its own. This gives that cause with the remedy, or nothing for any other line.
[[nodiscard]] std::optional<std::string> objection_to_state_change(std::string_view line,
                                                                   const ShellList& list);

}  // namespace fullwarp::jobs
