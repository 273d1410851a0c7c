#pragma once

#include <set>
#include <string>

#include "jobs/slurm/allocations.hpp"
#include "jobs/slurm/standing.hpp"

namespace fullwarp::jobs {

/// Keeps a batch in allocations, gives up the jobs of those that are lost, and gathers the records.
class Submitter {
 public:
  Submitter(const Batch& batch, const slurm::Slurm& slurm, const WorkOrder& order,
            const std::string& fullwarp, Reporter& reporter);

  /// Reads what earlier runs have left. With `retry_failed`, jobs that failed or timed out run again, and
  /// so does any that follows one that runs. Throws `InvalidInput` if such a follower is still running.
  void catch_up(bool retry_failed, bool has_live_allocations);
  /// Returns when the batch is over or a signal has come. After SIGHUP alone, the allocations go on.
  [[nodiscard]] records::Batch run(std::size_t most_allocations);

 private:
  void play(std::size_t most_allocations);
  [[nodiscard]] std::size_t count_unclaimed(std::size_t most);
  void wind_down();
  void read_spool();
  void take_in(const Record& record, const std::string& author);
  void pass_on(const Record& record, const std::string& node);
  void tell(const Turn& event);
  void give_up_jobs_of(const std::string& allocation);
  void record_end(std::size_t job);
  void show_progress();

  const Batch* batch_;
  const slurm::Slurm* slurm_;
  Reporter* reporter_;
  Spool spool_;
  Standing standing_;
  Allocations allocations_;
  double origin_unix_s_, origin_s_;
  bool wants_gpus_, has_caught_up_ = false, has_resumed_jobs_ = false;
  std::vector<bool> is_recorded_;
  /// For each job, the turn at which this run found it, and when it was last seen to be taken.
  std::vector<std::int64_t> first_turn_;
  std::vector<double> taken_at_s_;
  std::set<std::string> gpus_;
  records::Batch summary_;
};

}  // namespace fullwarp::jobs
