#pragma once

#include <climits>
#include <vector>

#include "jobs/plan/problem.hpp"
#include "jobs/plan/task_graph.hpp"

namespace fullwarp::jobs {

/// In a larger batch the phases of jobs average out.
inline constexpr std::size_t kMostTasksInPhases = 400;

/// Above that of any chain of jobs.
inline constexpr double kLatencyUrgency = 1e15;

/// The choices that tell one plan of a problem from another.
struct Tactics {
  /// What the search has decided for one task.
  struct Choice {
    /// The higher goes first.
    double urgency = 0;
    std::optional<std::size_t> place{};
    /// Never a cap: a job can see one, and then computes other results.
    bool low_priority = false;
  };

  std::vector<Choice> choices;
  int most_per_place = INT_MAX;
  /// A job joins others only if that gains, and the one that suits them best is preferred.
  bool weighs_sharing = false;
  /// A later job may start while an earlier one waits for room.
  bool backfills = true;
  /// The cores that running jobs may want, over those that there are. A thread that waits for the GPU spins,
  /// and so measures a little over or under one core.
  double core_load = 1.1;
  /// Under MPS, long and wide kernels go to lanes.
  bool steers = false;
};

[[nodiscard]] bool has_latency_task(const Problem& problem);

/// Plays the batch through: whenever a task ends, those that may start do, by these tactics.
/// `effort` grows by the number of times that a tenant's speed was estimated.
[[nodiscard]] Plan simulate(const Problem& problem, const TaskGraph& graph, const Tactics& tactics,
                            std::size_t& effort);

}  // namespace fullwarp::jobs
