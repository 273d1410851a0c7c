#include "jobs/local/backlog.hpp"

#include <algorithm>

namespace fullwarp::jobs {

Backlog::Backlog(const Workload& workload, std::vector<double> urgency)
    : workload_(&workload),
      urgency_(std::move(urgency)),
      unmet_(urgency_.size()),
      followers_(urgency_.size()) {
  for (std::size_t index = 0; index < urgency_.size(); ++index) {
    const Job& job = workload.jobs()[index];
    for (const std::size_t earlier : job.dependencies) followers_[earlier].emplace_back(index, true);
    for (const std::size_t earlier : job.waits_for) followers_[earlier].emplace_back(index, false);
    unmet_[index] = job.dependencies.size() + job.waits_for.size();
    put_back(index);
  }
}

void Backlog::take(std::size_t job) {
  waiting_.erase(job);
  line_of(job).erase({-urgency_[job], job});
}

void Backlog::put_back(std::size_t job) {
  waiting_.insert(job);
  if (unmet_[job] == 0) line_of(job).emplace(-urgency_[job], job);
}

std::vector<std::pair<std::size_t, std::size_t>> Backlog::note_end(std::size_t job, bool succeeded) {
  std::vector<std::pair<std::size_t, std::size_t>> doomed;
  for (const auto& [follower, needs_success] : followers_[job]) {
    --unmet_[follower];
    if (!waiting_.contains(follower)) continue;
    if (needs_success && !succeeded) {
      take(follower);
      doomed.emplace_back(follower, job);
    } else {
      put_back(follower);
    }
  }
  return doomed;
}

std::vector<std::size_t> Backlog::horizon() const {
  constexpr std::size_t kShort = 200;
  if (waiting_.size() <= kShort) return {waiting_.begin(), waiting_.end()};
  std::vector<std::size_t> jobs;
  for (const auto& [places, line] : ready_) {
    auto entry = line.begin();
    for (std::size_t taken = 0; taken < std::min(kFromEachLine, line.size()); ++taken, ++entry)
      jobs.push_back(entry->second);
  }
  std::ranges::sort(jobs);
  return jobs;
}

}  // namespace fullwarp::jobs
