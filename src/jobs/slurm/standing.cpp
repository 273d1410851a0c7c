#include "jobs/slurm/standing.hpp"

#include <algorithm>
#include <utility>

#include "jobs/queue/keys.hpp"

namespace fullwarp::jobs {

Standing::Standing(const std::vector<Job>& jobs, std::vector<double> urgency)
    : jobs_(&jobs), urgency_(std::move(urgency)), dependents_(jobs.size()) {
  urgency_.resize(jobs.size());
  for (const std::string& key : journal_keys(jobs)) {
    const std::size_t job = entries_.size();
    by_key_[key] = job;
    entries_.push_back({key});
    for (const std::size_t earlier : jobs[job].dependencies) dependents_[earlier].push_back(job);
    reindex(job);
  }
}

bool Standing::has_failed(std::size_t job) const {
  const std::optional<records::Job>& record = entries_[job].record;
  return record && record->status != records::job_status::kOk;
}

void Standing::reindex(std::size_t job) {
  const Entry& entry = entries_[job];
  waiting_.erase({-urgency_[job], job});
  taken_.erase(job);
  if (entry.state == State::open && !entry.doomed_by) waiting_.emplace(-urgency_[job], job);
  if (entry.state == State::taken) taken_.insert(job);
}

void Standing::doom_followers(std::size_t first) {
  for (std::vector<std::size_t> causes{first}; !causes.empty();) {
    const std::size_t cause = causes.back();
    causes.pop_back();
    for (const std::size_t follower : dependents_[cause]) {
      if (entries_[follower].doomed_by || entries_[follower].state != State::open) continue;
      entries_[follower].doomed_by = cause;
      reindex(follower);
      causes.push_back(follower);
    }
  }
}

std::optional<std::size_t> Standing::apply(const Turn& event, const std::string& author) {
  const auto found = by_key_.find(event.key);
  if (found == by_key_.end()) return std::nullopt;
  const std::size_t job = found->second;
  Entry& entry = entries_[job];
  State state = event.state == Turn::kOpen ? State::open : State::taken;
  if (event.job) {
    state = State::ended;
    attempts_[{job, event.turn}] = event.job->attempts.value_or(0);
  }
  if (std::pair(event.turn, state) <= std::pair(entry.turn, entry.state)) return std::nullopt;

  const bool has_dependencies = !(*jobs_)[job].dependencies.empty();
  // A failure may be undone by a retry, and a job may be opened again after its dependency has failed.
  const bool may_change_dooms =
      has_failed(job) || entry.doomed_by || (state == State::open && has_dependencies);
  entry = {entry.key, event.turn, state, author, event.job};
  reindex(job);
  if (has_failed(job)) doom_followers(job);
  if (may_change_dooms && (has_dependencies || !dependents_[job].empty())) doom_anew();
  return job;
}

void Standing::doom_anew() {
  for (std::size_t job = 0; job < size(); ++job) {
    if (std::exchange(entries_[job].doomed_by, std::nullopt)) reindex(job);
  }
  for (std::size_t job = 0; job < size(); ++job) {
    if (has_failed(job)) doom_followers(job);
  }
}

std::int64_t Standing::attempts(std::size_t job) const {
  std::int64_t count = entries_[job].turn + (entries_[job].state == State::open ? 0 : 1);
  for (auto ended = attempts_.lower_bound({job, 0}); ended != attempts_.end() && ended->first.first == job;
       ++ended)
    count += ended->second - 1;
  return count;
}

std::vector<std::size_t> Standing::outdated(const std::vector<std::size_t>& reopened) const {
  std::vector<std::vector<std::size_t>> followers = dependents_;
  for (std::size_t job = 0; job < size(); ++job) {
    for (const std::size_t earlier : (*jobs_)[job].waits_for) followers[earlier].push_back(job);
  }
  std::vector<std::size_t> causes = reopened;
  for (const auto& [urgency, job] : waiting_) causes.push_back(job);
  std::set<std::size_t> seen(causes.begin(), causes.end());
  std::vector<std::size_t> jobs;
  for (std::size_t next = 0; next < causes.size(); ++next) {
    for (const std::size_t follower : followers[causes[next]]) {
      if (!seen.insert(follower).second) continue;
      causes.push_back(follower);
      if (entries_[follower].state != State::open) jobs.push_back(follower);
    }
  }
  return jobs;
}

std::vector<std::size_t> Standing::ready(std::size_t most) const {
  const auto has_succeeded = [&](std::size_t job) {
    return entries_[job].state == State::ended && !has_failed(job);
  };
  const auto is_over = [&](std::size_t job) {
    return entries_[job].state == State::ended || entries_[job].doomed_by;
  };
  std::vector<std::size_t> jobs;
  for (auto next = waiting_.begin(); next != waiting_.end() && jobs.size() < most; ++next) {
    const Job& job = (*jobs_)[next->second];
    if (std::ranges::all_of(job.dependencies, has_succeeded) && std::ranges::all_of(job.waits_for, is_over))
      jobs.push_back(next->second);
  }
  return jobs;
}

}  // namespace fullwarp::jobs
