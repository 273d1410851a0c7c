#include "jobs/queue/job_queue.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/text.hpp"
#include "fullwarp/core/error.hpp"
#include "jobs/queue/keys.hpp"

namespace fullwarp::jobs {
namespace {

/// How the reason of a skipped job ends. Journals store it.
constexpr const char* kDependencyFailed = "which it depends on, did not succeed";

}  // namespace

std::vector<JobId> JobQueue::add(std::vector<Job> batch, std::span<const JobId> after) {
  for (const JobId earlier : after) {
    if (index_of(earlier) >= size())
      throw InvalidInput(fmt::format("no job has the id {}", static_cast<std::uint32_t>(earlier)));
  }
  std::vector<JobId> ids;
  for (Job& job : batch) {
    const JobId id = ids.emplace_back(static_cast<JobId>(size() + 1));
    const std::string hash = journal_digest(job);
    entries_.push_back({id, std::move(job), fmt::format("{}-{}", hash, ++copies_by_digest_[hash])});
    by_key_.emplace(entries_.back().key, id);
  }
  readiness_.resize(size());
  for (const JobId id : ids) {
    Job& job = entries_[index_of(id)].job;
    for (const JobId earlier : after) link(id, {earlier});
    for (const std::size_t position : std::exchange(job.dependencies, {})) link(id, {ids.at(position)});
    for (const std::size_t position : std::exchange(job.waits_for, {})) link(id, {ids.at(position), false});
  }
  for (const JobId id : ids) requeue(id);
  return ids;
}

void JobQueue::link(JobId job, Dependency dependency) {
  entries_[index_of(job)].dependencies.push_back(dependency);
  entries_[index_of(dependency.job)].dependents.push_back({job, dependency.needs_success});
  const Readiness& earlier = readiness_[index_of(dependency.job)];
  Readiness& later = readiness_[index_of(job)];
  if (!earlier.counts_as_finished) ++later.unfinished_dependencies;
  if (earlier.counts_as_failed && dependency.needs_success) ++later.failed_dependencies;
}

void JobQueue::set_order(JobId job, std::size_t group, double urgency) {
  Readiness& readiness = readiness_.at(index_of(job));
  ready_by_group_[readiness.group].erase({-readiness.urgency, job});
  readiness.group = group;
  readiness.urgency = urgency;
  reindex(job);
}

void JobQueue::reindex(JobId job) {
  const auto set_membership = [](auto& set, const auto& value, bool is_member) {
    if (is_member) set.insert(value);
    if (!is_member) set.erase(value);
  };
  const JobState state = (*this)[job].state;
  const Readiness& readiness = readiness_[index_of(job)];
  set_membership(queued_, job, state == JobState::queued);
  set_membership(running_, job, state == JobState::running);
  set_membership(ready_by_group_[readiness.group], Rank(-readiness.urgency, job),
                 state == JobState::queued && readiness.unfinished_dependencies == 0);
}

std::vector<JobId> JobQueue::set_state(JobId job, JobState state) {
  entries_.at(index_of(job)).state = state;
  std::vector<JobId> skipped;
  for (std::vector<JobId> affected{job}; !affected.empty();) {
    QueueEntry& entry = entries_[index_of(affected.back())];
    affected.pop_back();
    const bool cannot_run = readiness_[index_of(entry.id)].failed_dependencies > 0;
    if (entry.state == JobState::queued && cannot_run) {
      entry.state = JobState::skipped;
      skipped.push_back(entry.id);
    } else if (entry.state == JobState::skipped && !cannot_run) {
      entry.state = JobState::queued;
    }
    reindex(entry.id);
    update_dependents(entry.id, affected);
  }
  return skipped;
}

void JobQueue::update_dependents(JobId job, std::vector<JobId>& affected) {
  const auto change_of = [](bool& counted, bool now) {
    return static_cast<int>(now) - static_cast<int>(std::exchange(counted, now));
  };
  const QueueEntry& entry = (*this)[job];
  Readiness& own = readiness_[index_of(job)];
  const int finished = change_of(own.counts_as_finished, entry.is_finished());
  const int failed = change_of(own.counts_as_failed, entry.is_finished() && !entry.has_succeeded());
  if (finished == 0 && failed == 0) return;
  for (const auto& [dependent, needs_success] : entry.dependents) {
    Readiness& later = readiness_[index_of(dependent)];
    later.unfinished_dependencies -= finished;
    if (needs_success) later.failed_dependencies += failed;
    if (later.unfinished_dependencies <= 1 || (needs_success && failed != 0)) affected.push_back(dependent);
  }
}

std::optional<JobId> JobQueue::find(const std::string& key) const {
  const auto found = by_key_.find(key);
  return found == by_key_.end() ? std::nullopt : std::optional(found->second);
}

std::vector<JobId> JobQueue::ready(std::size_t most_per_group) const {
  std::set<Rank> ranks;
  for (const auto& [group, members] : ready_by_group_)
    std::copy_n(members.begin(), std::min(most_per_group, members.size()), std::inserter(ranks, ranks.end()));
  std::vector<JobId> jobs(ranks.size());
  std::ranges::transform(ranks, jobs.begin(), &Rank::second);
  return jobs;
}

std::vector<JobId> JobQueue::started_followers(std::vector<JobId> jobs) const {
  std::vector<bool> is_seen(size());
  for (const JobId job : jobs) is_seen.at(index_of(job)) = true;
  std::vector<JobId> started;
  for (std::size_t next = 0; next < jobs.size(); ++next) {
    for (const Dependency& dependent : (*this)[jobs[next]].dependents) {
      if (is_seen[index_of(dependent.job)]) continue;
      is_seen[index_of(dependent.job)] = true;
      jobs.push_back(dependent.job);
      const JobState state = (*this)[dependent.job].state;
      if (state == JobState::running || state == JobState::ended) started.push_back(dependent.job);
    }
  }
  return started;
}

records::Job JobQueue::final_record(JobId job) const {
  const QueueEntry& entry = (*this)[job];
  records::Job record = entry.history.record;
  record.placement.name = entry.job.name;
  record.placement.command = entry.job.command;
  record.attempts = entry.history.attempts;
  if (entry.state == JobState::ended) return record;
  const auto cause = std::ranges::find_if(entry.dependencies, [&](const Dependency& dependency) {
    return dependency.needs_success && readiness_[index_of(dependency.job)].counts_as_failed;
  });
  record.status = records::job_status::kCancelled;
  record.placement.reason =
      entry.state == JobState::skipped
          ? fmt::format("{}, {}", quote((*this)[cause->job].job.name), kDependencyFailed)
          : "the batch was interrupted";
  return record;
}

std::string JobQueue::describe_end(const records::Job& record) const {
  const records::Placement& placement = record.placement;
  return fmt::format("{}: {}{} after {} ({} of {})", placement.name, record.status,
                     placement.node ? " on " + *placement.node : "",
                     format_duration(Seconds(record.wall_s.value_or(0))), finished(), size());
}

void JobQueue::count_outcomes(records::Batch& summary) const {
  const std::int64_t ok = std::ranges::count_if(entries_, &QueueEntry::has_succeeded);
  const std::int64_t cancelled = std::ranges::count_if(entries_, [](const QueueEntry& entry) {
    return entry.state != JobState::ended || entry.history.record.status == records::job_status::kCancelled;
  });
  summary.ok = ok;
  summary.cancelled = cancelled;
  summary.failed = std::ssize(entries_) - ok - cancelled;
}

bool is_unfinished(const records::Job& record) {
  return record.status.empty() || (record.status == records::job_status::kCancelled &&
                                   !record.placement.reason.value_or("").ends_with(kDependencyFailed));
}

}  // namespace fullwarp::jobs
