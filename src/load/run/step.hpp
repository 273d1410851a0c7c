#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/progress.hpp"
#include "base/run.hpp"
#include "load/plan/workload.hpp"
#include "load/results/records.hpp"

namespace fullwarp::load {

/// What a client has that is one of several.
struct Team {
  /// Waits for the others, and gives the time at which all go on.
  std::function<Instant()> meet;
  /// Its records always go to a file, but these only if the user keeps them.
  bool wants_requests = false;
};

struct Voices {
  /// For what is soon outdated.
  Progress progress;
  /// For what should stay on the screen.
  Progress notice;
  const Team* team = nullptr;
};

/// Runs the workloads at once, each by its schedule, and records all but the environment. After a signal
/// it records what it has, and throws `Interrupted`.
[[nodiscard]] std::vector<records::Summary> run_step(std::span<Workload> workloads,
                                                     std::span<const Schedule> schedules, records::Count step,
                                                     Recorder& recorder, const Voices& voices);

}  // namespace fullwarp::load
