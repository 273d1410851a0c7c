#pragma once

#include <vector>

#include "base/run.hpp"
#include "load/plan/spec.hpp"
#include "load/run/step.hpp"

namespace fullwarp::load {

/// Loads that are ready to run: one, in one step or several, or those of a scenario at once.
class Session {
 public:
  /// Reads the schedules, and prepares the payloads. Throws `InvalidInput`.
  Session(std::vector<Spec> specs, bool find_max, Voices voices);

  /// True if every load passed, or if the search found a rate.
  [[nodiscard]] bool run(Recorder& recorder);

 private:
  [[nodiscard]] records::Summary run_step_of(Schedule schedule, Recorder& recorder);
  struct Trial;
  /// One step of a search. With `requests`, it sends so many in place of lasting the duration.
  [[nodiscard]] Trial try_rate(double rate, records::Count requests, Recorder& recorder);
  [[nodiscard]] bool search(Recorder& recorder);

  bool find_max_;
  std::int64_t next_step_ = 0;
  Voices voices_;
  std::vector<Schedule> schedules_;
  std::vector<Workload> workloads_;
};

}  // namespace fullwarp::load
