#pragma once

#include <optional>
#include <string>
#include <vector>

#include "jobs/local/launcher.hpp"
#include "jobs/local/ledger.hpp"
#include "jobs/local/running_attempts.hpp"
#include "jobs/local/seating.hpp"
#include "jobs/profile/timeline_file.hpp"

namespace fullwarp::jobs {

struct RunOptions {
  LaunchOptions launch;
  /// Which run of a comparison this is.
  std::optional<std::string> label{};
  /// For `dry_run`: the journal is then only read.
  bool is_dry = false;
  bool resume = false;
  /// When resuming, jobs that failed or timed out run again.
  bool retry_failed = false;
  /// An unfinished run of the batch may be forgotten.
  bool restart = false;
  /// Otherwise an error that stops the runner ends the jobs too.
  bool can_be_resumed = true;
  TimelineFile* timeline = nullptr;
  /// For a runner that is one of several.
  JobSource* source = nullptr;
};

/// Runs a batch to its end: it plans, starts what the plan has start now, and plans again when a job ends.
class Runner {
 public:
  /// Unless it resumes, it clears the journal.
  Runner(Workload& workload, ProfileCache& cache, Journal& journal, Reporter& reporter, RunOptions options);

  /// Records each job as it ends. After Ctrl-C it ends the jobs, and returns once they are gone.
  [[nodiscard]] records::Batch run();
  /// Records the plan, and starts nothing.
  [[nodiscard]] records::Batch dry_run();

 private:
  struct Situation {
    std::vector<std::size_t> jobs;
    Problem problem;
  };

  void adopt(std::size_t job);
  [[nodiscard]] Situation situation(const std::vector<std::size_t>& waiting) const;
  [[nodiscard]] std::optional<std::size_t> reservation(std::size_t job, const Attempt& attempt) const;
  [[nodiscard]] Plan timed_plan(const Problem& problem);
  /// The first plan settles it for the whole batch.
  void settle_steering(const Problem& problem, const Plan& first);
  void play();
  /// Starts what the plan has start now. False if a daemon failed to, or a job went to another runner, so
  /// that the plan no longer holds.
  bool follow(const Situation& now, const Plan& plan);
  void start_what_may();
  void start(std::size_t job, std::size_t place, const Limits& limits, double planned_end_s);
  /// Waits up to `limit` for jobs to end. Like `tick`, it says whether a new plan may start more.
  bool wait_for_ends(Seconds limit);
  bool tick();
  /// Whether the source offers other jobs than it last did.
  bool refresh_source();
  void finish(std::size_t job);

  Workload& workload_;
  ProfileCache& cache_;
  Journal& journal_;
  Reporter& reporter_;
  RunOptions options_;
  double origin_s_;
  Sharing sharing_;
  Launcher launcher_;
  Ledger ledger_;
  RunningAttempts watch_;
  Seating seating_;
  /// As each device was when it last had none of our jobs.
  std::vector<DeviceState> idle_states_;
  bool is_held_by_host_ = false;
  std::vector<std::size_t> last_offer_;
  records::Batch summary_;
};

}  // namespace fullwarp::jobs
