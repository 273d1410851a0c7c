#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <set>

namespace fullwarp {

using Pids = std::set<pid_t>;

/// The children of this process, ended or not. It costs one system call when there are none.
[[nodiscard]] Pids own_children();

/// Its children, theirs, and so on.
[[nodiscard]] Pids own_descendants();

/// Ends every child of this process but the `spared`, with all that descends from it, and collects them.
/// They get SIGTERM, and SIGKILL after `grace`: by default a second, or less after Ctrl-C. Orphans are found
/// only if this process is a subreaper.
void end_children_except(const Pids& spared, std::optional<std::chrono::milliseconds> grace = {});

}  // namespace fullwarp
