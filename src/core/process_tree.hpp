#pragma once

#include <sys/types.h>

#include <set>

namespace fullwarp {

using Pids = std::set<pid_t>;

/// The children of this process, ended or not. It costs one system call when there are none.
[[nodiscard]] Pids own_children();

/// Ends every child of this process but the `spared`, with all that descends from it, and collects them.
/// They get SIGTERM, and SIGKILL a second later, or sooner after Ctrl-C. Orphans are found only if this
/// process is a subreaper.
void end_children_except(const Pids& spared);

}  // namespace fullwarp
