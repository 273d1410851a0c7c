#pragma once

#include <span>
#include <vector>

#include "jobs/agent/shared/trace.hpp"

namespace fullwarp::jobs {

/// A stretch of a job's life in which it asks much the same of the GPU.
struct DemandPhase {
  /// When the job runs alone.
  double seconds = 0;
  /// For each of those seconds.
  Slice rate{};
  /// It is making its context, which the driver does for one process at a time.
  bool is_setup = false;
};

/// What the planner knows of a job's use of one kind of device.
struct Demand {
  std::vector<DemandPhase> phases;
  /// The whole job as one phase.
  DemandPhase mean;
  /// Of the device that it was measured on.
  int multiprocessors = 0;
};

/// `slices` divide `seconds` evenly. Neighbours that are alike become one phase.
[[nodiscard]] Demand make_demand(std::span<const Slice> slices, double seconds, int multiprocessors);

}  // namespace fullwarp::jobs
