#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/progress.hpp"
#include "core/records/load.hpp"
#include "core/run.hpp"
#include "load/plan/workload.hpp"

namespace fullwarp::load {

struct Voices {
  /// For what is soon outdated.
  Progress progress;
  /// For what should stay on the screen.
  Progress notice;
};

/// Runs the workloads at once, each by its schedule, and records all but the environment. After a signal
/// it records what it has, and throws `Interrupted`.
[[nodiscard]] std::vector<records::Summary> run_step(std::span<Workload> workloads,
                                                     std::span<const Schedule> schedules, records::Count step,
                                                     Recorder& recorder, const Voices& voices);

}  // namespace fullwarp::load
