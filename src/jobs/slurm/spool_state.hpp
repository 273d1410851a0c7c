#pragma once

#include <map>
#include <string>
#include <unordered_map>

#include "jobs/queue/job_queue.hpp"
#include "jobs/slurm/events.hpp"

namespace fullwarp::jobs {

/// Turns a spool's events, which may be read in any order, into the states of a queue's jobs.
class SpoolState {
 public:
  /// A job's furthest event.
  struct LatestEvent {
    std::int64_t round = 0;
    JobState state = JobState::queued;
    /// Who logged it, if that is known.
    std::string author{};
    records::Job record{};
    /// The attempts of each round that ended.
    std::map<std::int64_t, std::int64_t> attempts_by_round{};
  };

  explicit SpoolState(JobQueue& queue) : queue_(&queue) {}

  /// Returns the job, unless the event is outdated or is for no job of the queue.
  std::optional<JobId> note(const JobEvent& event, const std::string& author);
  /// Gives the job in the queue the state and record of its furthest event.
  void update_queue(JobId job);
  /// Both of those.
  std::optional<JobId> apply(const JobEvent& event, const std::string& author);

  [[nodiscard]] const LatestEvent& latest(JobId job) { return latest_[job]; }
  /// In all rounds. A round that was cut short counts as one attempt.
  [[nodiscard]] std::int64_t attempts(JobId job);

  /// The events that move a job on from where it is.
  [[nodiscard]] JobEvent started(JobId job) { return {key_of(job), latest(job).round, JobEvent::kStarted}; }
  [[nodiscard]] JobEvent requeued(JobId job) {
    return {key_of(job), latest(job).round + 1, JobEvent::kQueued};
  }
  [[nodiscard]] JobEvent ended(JobId job, records::Job record) {
    return {key_of(job), latest(job).round, JobEvent::kEnded, std::move(record)};
  }

 private:
  [[nodiscard]] const std::string& key_of(JobId job) const { return (*queue_)[job].key; }

  JobQueue* queue_;
  std::unordered_map<JobId, LatestEvent> latest_;
};

}  // namespace fullwarp::jobs
