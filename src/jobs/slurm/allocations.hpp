#pragma once

#include <map>
#include <string>
#include <vector>

#include "jobs/local/reporter.hpp"
#include "jobs/slurm/events.hpp"
#include "jobs/slurm/spool.hpp"
#include "jobs/slurm/worker.hpp"
#include "slurm/slurm.hpp"

namespace fullwarp::jobs {

/// A batch's Slurm jobs, as its submitter sees them.
class Allocations {
 public:
  Allocations(const slurm::Slurm& slurm, Spool& spool, WorkOrder order, std::string fullwarp,
              Reporter& reporter);

  /// Throws `InvalidInput` if an allocation refuses the batch. `is_news` is false for an earlier run's
  /// events.
  void note(const Presence& presence, bool is_news);
  /// Asks Slurm, if it is time to.
  void look_at_queue();
  /// Those that run nothing any more, each once. Their logs must be read again before their jobs are given
  /// up.
  [[nodiscard]] std::vector<std::string> take_ended();
  /// Asks for more, until `wanted` are running or queued. Throws if none is left and none can be had.
  void keep_up(std::size_t wanted);

  /// A job has ended, so allocations can work.
  void note_progress() { failures_ = 0; }

  [[nodiscard]] std::string node_of(const std::string& id) const;
  /// Those that are running or queued, and take jobs.
  [[nodiscard]] std::size_t useful() const;
  [[nodiscard]] bool any_is_working() const;

 private:
  struct Allocation {
    std::string node{};
    bool has_arrived = false, is_dismissed = false, has_left = false, is_settled = false;
    records::Text error{};
    /// Its last pulse, and when that was first seen, once it is dismissed.
    std::string pulse{};
    double pulse_s = 0;
    double known_since_s = monotonic_seconds();
  };

  [[nodiscard]] std::vector<std::string> default_options() const;
  [[nodiscard]] std::vector<std::string> required_options() const;
  [[nodiscard]] bool has_fallen_silent(const std::string& id, Allocation& allocation) const;

  const slurm::Slurm* slurm_;
  Spool* spool_;
  WorkOrder order_;
  std::string fullwarp_;
  Reporter* reporter_;
  std::map<std::string, Allocation> all_;
  double start_s_, next_look_s_ = 0, next_submission_s_ = 0;
  /// How often in a row the replacement of a lost one was lost too; and when and why the last was.
  int failures_ = 0;
  double last_failure_s_ = 0;
  std::string last_failure_;
  std::vector<std::string> unfit_nodes_;
};

}  // namespace fullwarp::jobs
