#pragma once

#include <span>

#include "jobs/plan/demand.hpp"

// How jobs on one device slow one another. The constants were fitted on one H100 with driver 580, to
// the example jobs and PyTorch, alone and in pairs. docs/scheduling.md says what the model leaves out.
namespace fullwarp::jobs {

/// What making a context takes, without MPS.
inline constexpr double kSetupSeconds = 0.25;

/// Caps that add up to more leave the others no room.
inline constexpr double kMostCapWithRoom = 0.88;

struct ColocatedJob {
  const DemandPhase* phase = nullptr;
  /// The multiprocessors of its place, over those that it was profiled on.
  double size = 1;
  /// The share of them that MPS lets it use.
  double cap = 1;
  bool low_priority = false;
  /// Jobs with different numbers share no multiprocessor.
  int partition = 0;
  /// The result: its progress, in seconds of running alone, for each second.
  double speed = 1;
};

void estimate_speeds(std::span<ColocatedJob> jobs, bool under_mps);

/// How much longer a job's time without GPU work is beside others, with cores to spare: they share caches,
/// memory and the kernel's locks. `weight` is its own `host_weight`, and `others` the sum of theirs.
[[nodiscard]] double host_slowdown(double weight, double others, double cores);
[[nodiscard]] double host_weight(std::size_t host_bytes, double cores);

/// Steering can move most of the kernels' work.
[[nodiscard]] inline bool is_mostly_movable(const Slice& rate) {
  return 2 * rate.movable_s > rate.wide_s + rate.narrow_s;
}

}  // namespace fullwarp::jobs
