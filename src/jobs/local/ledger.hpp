#pragma once

#include <string>
#include <vector>

#include "jobs/local/attempt.hpp"
#include "jobs/local/backlog.hpp"
#include "jobs/local/job_source.hpp"
#include "jobs/local/reporter.hpp"
#include "jobs/queue/journal.hpp"

namespace fullwarp::jobs {

/// What has become of each job. It keeps the journal, the backlog and the records in step.
class Ledger {
 public:
  /// A dry one writes nothing.
  Ledger(const Workload& workload, Journal& journal, Reporter& reporter, std::optional<std::string> label,
         bool is_dry);

  /// It forgets the earlier run.
  void start_anew();
  /// From now on its jobs are those that it claims there. Their times count from `origin_s`.
  void draw_from(JobSource& source, double origin_s);
  /// Closes the jobs that an earlier run finished, and gives those whose attempts it left.
  [[nodiscard]] std::vector<std::size_t> resume(bool retry_failed);

  /// The waiting jobs that are worth planning now.
  [[nodiscard]] std::vector<std::size_t> horizon() const;
  /// False if another runner has taken that one of them.
  [[nodiscard]] bool claim(std::size_t job);
  [[nodiscard]] bool is_done() const;

  /// Before the attempt starts, so that no job ever runs that the journal does not know of.
  void begin_attempt(std::size_t job, const std::string& device_uuid, records::Job record);
  /// Closes the job, or puts it back for another attempt.
  void end_attempt(std::size_t job, const AttemptOutcome& outcome);
  void cancel_waiting();

  [[nodiscard]] Journal::Entry& entry(std::size_t job) { return entries_[job]; }
  [[nodiscard]] std::filesystem::path attempt_folder(std::size_t job) const {
    return journal_->attempt_folder(keys_[job]);
  }
  [[nodiscard]] bool runs_alone(std::size_t job) const { return runs_alone_[job]; }
  [[nodiscard]] bool avoids_mps(std::size_t job) const { return avoids_mps_[job]; }
  [[nodiscard]] const Backlog& backlog() const { return backlog_; }
  [[nodiscard]] std::size_t ended() const { return ended_; }
  /// Whether any job's work is from an earlier run.
  [[nodiscard]] bool has_resumed_jobs() const;
  void add_counts(records::Batch& summary) const;

 private:
  /// What the journal has of the listed jobs, with the status cleared of each that is to run.
  void load_entries(bool retry_failed);
  [[nodiscard]] bool was_left_running(std::size_t job) const;
  void reopen_followers();
  void close(std::size_t first, const std::string& status);

  const Workload* workload_;
  Journal* journal_;
  Reporter* reporter_;
  std::optional<std::string> label_;
  bool is_dry_;
  Backlog backlog_;
  std::vector<std::string> keys_;
  std::vector<Journal::Entry> entries_;
  /// For each job, how often it ran again through no fault of its own, and whether it now runs alone.
  std::vector<int> free_runs_;
  std::vector<bool> runs_alone_, avoids_mps_;
  std::size_t ended_ = 0;
  JobSource* source_ = nullptr;
  double origin_s_ = 0;
};

}  // namespace fullwarp::jobs
