#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/temporary_folder.hpp"
#include "jobs/local/job_lifecycle.hpp"
#include "jobs/local/run_options.hpp"
#include "jobs/local/running_attempts.hpp"
#include "jobs/local/steering_slots.hpp"

namespace fullwarp::jobs {

/// Runs the jobs of a queue: it plans, starts the jobs that are due, and plans again when a job ends.
class Runner {
 public:
  /// Unless it resumes, it clears the journal.
  Runner(ResourceModel& resources, ProfileCache& cache, Reporter& reporter, RunOptions options);

  /// Records each job as it ends. After Ctrl-C it ends the jobs, and returns once they are gone.
  [[nodiscard]] records::Batch run();
  /// Records the plan, and starts nothing.
  [[nodiscard]] records::Batch dry_run();

 private:
  struct PlanningInput {
    /// The job of each task. The running jobs come first.
    std::vector<JobId> jobs;
    PlanningProblem problem;
  };

  /// Takes over an attempt that an earlier runner started.
  void adopt(JobId job);
  [[nodiscard]] std::vector<JobId> all_queued() const;
  /// The queued jobs that are worth planning now: all of a short queue, or else the most urgent ready ones.
  [[nodiscard]] std::vector<JobId> candidates() const;
  [[nodiscard]] PlanningInput planning_input(const std::vector<JobId>& queued) const;
  [[nodiscard]] std::optional<std::size_t> reservation(JobId job, const Attempt& attempt) const;
  [[nodiscard]] JobPlan timed_plan(const PlanningProblem& problem);
  /// The first plan decides for the whole batch.
  void decide_steering(const PlanningProblem& problem, const JobPlan& first);
  void run_until_done();
  /// Starts the jobs that are due. False if the plan no longer holds, because an MPS daemon failed to start
  /// or another runner took a job.
  bool start_due_jobs(const PlanningInput& now, const JobPlan& plan);
  void start_ready_jobs();
  void start(JobId job, std::size_t place, const Limits& limits, double planned_end_s);
  /// Waits up to `limit` for jobs to end. Like `tick`, it says whether a new plan may start more.
  bool wait_for_ends(Seconds limit);
  bool tick();
  /// Whether the source offers other jobs than it last did.
  bool refresh_source();
  void finish(JobId job);

  ResourceModel& resources_;
  JobQueue& queue_;
  ProfileCache& cache_;
  Reporter& reporter_;
  RunOptions options_;
  /// Stands in for the journal's folder.
  std::unique_ptr<TemporaryFolder> temporary_folder_;
  std::filesystem::path folder_;
  double origin_s_;
  Sharing sharing_;
  Launcher launcher_;
  JobLifecycle lifecycle_;
  RunningAttempts running_;
  SteeringSlots steering_slots_;
  /// As each device was when it last had none of our jobs.
  std::vector<DeviceState> idle_states_;
  bool waits_for_host_memory_ = false;
  std::vector<JobId> last_offer_;
  records::Batch summary_;
};

}  // namespace fullwarp::jobs
