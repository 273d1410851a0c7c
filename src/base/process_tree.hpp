#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <set>
#include <vector>

#include "base/units.hpp"

namespace fullwarp {

using Pids = std::set<pid_t>;

/// An ended child counts until it is collected.
[[nodiscard]] bool has_children();
/// It costs one system call when there are none.
[[nodiscard]] Pids own_children();
[[nodiscard]] Pids own_descendants();

/// The `roots`, then the members of `session`, then their descendants; without those that have ended.
[[nodiscard]] std::vector<pid_t> running_trees(const std::vector<pid_t>& roots, pid_t session);

/// Signals the processes that `running` lists until it lists none: SIGTERM, and SIGKILL after `grace`.
void end_processes(const std::function<std::vector<pid_t>()>& running, Seconds grace);

/// Ends and collects every child of this process but the `spared`, with all its descendants. The default
/// `grace` is a second, or less after Ctrl-C. It tells whether any was still running.
bool end_children_except(const Pids& spared, std::optional<Seconds> grace = {});

/// While it exists, our orphaned descendants become our children, so that not even a daemon gets away.
class Subreaper {
 public:
  Subreaper();
  Subreaper(const Subreaper&) = delete;
  Subreaper& operator=(const Subreaper&) = delete;
  /// Ends every child that came after it.
  ~Subreaper();

  /// Collects the children that have ended, and gives their ids. It leaves `kept` to its `ChildProcess`.
  [[nodiscard]] Pids collect_orphans(pid_t kept) const;

 private:
  Pids earlier_children_ = own_children();
  int was_subreaper_ = 0;
};

}  // namespace fullwarp
