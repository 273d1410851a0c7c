#pragma once

#include <climits>
#include <vector>

#include "jobs/plan/problem.hpp"
#include "jobs/plan/task_graph.hpp"

namespace fullwarp::jobs {

/// In a larger batch the phases of jobs average out.
inline constexpr std::size_t kMostTasksInPhases = 400;

/// Higher than the urgency of any chain of jobs.
inline constexpr double kLatencyUrgency = 1e15;

/// What the search has decided for one task.
struct TaskChoice {
  /// The higher goes first.
  double urgency = 0;
  std::optional<std::size_t> place{};
  /// Never a cap: a job can see one, and then computes other results.
  bool low_priority = false;
};

/// The choices that tell one plan of a problem from another.
struct Heuristics {
  std::vector<TaskChoice> choices;
  int most_per_place = INT_MAX;
  /// A job joins others only if that gains, and the one that suits them best is preferred.
  bool weighs_sharing = false;
  /// A later job may start while an earlier one waits for room.
  bool backfills = true;
  /// The cores that running jobs may want, over those that there are. A thread that waits for the GPU spins,
  /// and so measures a little over or under one core.
  double core_load = 1.1;
  /// Under MPS, long and wide kernels are moved to a part of the multiprocessors.
  bool steers = false;
};

[[nodiscard]] bool has_latency_task(const PlanningProblem& problem);

/// Simulates the batch to its end: whenever a task ends, those that may start do, by these heuristics.
/// `effort` grows by the number of times that a job's speed was estimated.
[[nodiscard]] JobPlan simulate(const PlanningProblem& problem, const TaskGraph& graph,
                               const Heuristics& heuristics, std::size_t& effort);

}  // namespace fullwarp::jobs
