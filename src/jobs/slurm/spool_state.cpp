#include "jobs/slurm/spool_state.hpp"

#include <utility>

namespace fullwarp::jobs {

std::optional<JobId> SpoolState::note(const JobEvent& event, const std::string& author) {
  const std::optional<JobId> job = queue_->find(event.key);
  if (!job) return std::nullopt;
  LatestEvent& last = latest_[*job];
  JobState state = event.state == JobEvent::kQueued ? JobState::queued : JobState::running;
  if (event.job) {
    state = JobState::ended;
    last.attempts_by_round[event.round] = event.job->attempts.value_or(0);
  }
  if (std::pair(event.round, state) <= std::pair(last.round, last.state)) return std::nullopt;
  last = {event.round, state, author, event.job.value_or(records::Job()), std::move(last.attempts_by_round)};
  return job;
}

void SpoolState::update_queue(JobId job) {
  const LatestEvent& last = latest(job);
  queue_->history(job) = {.record = last.record};
  if (last.state == JobState::queued) queue_->requeue(job);
  if (last.state == JobState::running) queue_->start(job);
  if (last.state == JobState::ended) queue_->end(job);
}

std::optional<JobId> SpoolState::apply(const JobEvent& event, const std::string& author) {
  const std::optional<JobId> job = note(event, author);
  if (job) update_queue(*job);
  return job;
}

std::int64_t SpoolState::attempts(JobId job) {
  const LatestEvent& last = latest(job);
  std::int64_t count = last.round + (last.state == JobState::queued ? 0 : 1);
  for (const auto& [round, in_round] : last.attempts_by_round) count += in_round - 1;
  return count;
}

}  // namespace fullwarp::jobs
