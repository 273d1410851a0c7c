#pragma once

#include <set>
#include <string>
#include <unordered_map>

#include "jobs/slurm/allocation_pool.hpp"
#include "jobs/slurm/spool_state.hpp"

namespace fullwarp::jobs {

/// Submits allocations for a batch, requeues the jobs of those that are lost, and gathers the records.
class Submitter {
 public:
  Submitter(const Batch& batch, const slurm::Slurm& slurm, const WorkerOptions& options,
            const std::string& fullwarp, Reporter& reporter);

  /// Reads what earlier runs have left. With `retry_failed`, jobs that failed or timed out run again, and
  /// so does any that follows one that runs. Throws `InvalidInput` if such a follower is still running.
  void load_spool(bool retry_failed, bool has_live_allocations);
  /// Returns when the batch is over or a signal has come. After SIGHUP alone, the allocations go on.
  [[nodiscard]] records::Batch run(std::size_t most_allocations);

 private:
  struct JobProgress {
    bool is_recorded = false;
    /// The round in which this run found the job.
    std::int64_t first_round = 0;
    /// When its last event was read.
    double changed_at_s = 0;
  };

  void run_until_done(std::size_t most_allocations);
  [[nodiscard]] std::size_t count_unclaimed(std::size_t most);
  void stop_allocations();
  void read_spool();
  void handle(const Record& record, const std::string& author);
  void forward(const Record& record, const std::string& node);
  void log_event(const JobEvent& event);
  void requeue_jobs_of(const std::string& allocation);
  void record_end(JobId job);
  void show_progress();

  const slurm::Slurm* slurm_;
  Reporter* reporter_;
  Spool spool_;
  JobQueue queue_;
  SpoolState state_;
  AllocationPool allocations_;
  double origin_unix_s_, origin_s_;
  bool wants_gpus_, has_loaded_ = false, has_resumed_jobs_ = false;
  std::unordered_map<JobId, JobProgress> progress_;
  std::set<std::string> gpus_;
  records::Batch summary_;
};

}  // namespace fullwarp::jobs
