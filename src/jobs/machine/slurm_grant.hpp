#pragma once

#include <cstddef>
#include <optional>
#include <string>

namespace fullwarp::jobs {

/// What Slurm has given this process on this node. Many clusters do not enforce it.
struct SlurmGrant {
  std::optional<int> cores;
  std::optional<std::size_t> host_bytes;
  /// The node's own numbers, with commas between. Empty for none.
  std::string gpus;
};

/// Empty outside a job, and in the shell that `salloc` starts on a login node.
[[nodiscard]] std::optional<SlurmGrant> slurm_grant();

}  // namespace fullwarp::jobs
