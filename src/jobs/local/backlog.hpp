#pragma once

#include <map>
#include <set>
#include <vector>

#include "jobs/local/workload.hpp"

namespace fullwarp::jobs {

/// The jobs that have yet to start, and which of them may.
class Backlog {
 public:
  static constexpr std::size_t kFromEachLine = 48;

  /// It holds every job. Of those that may start, the ones with a higher `urgency` come first.
  Backlog(const Workload& workload, std::vector<double> urgency);

  void take(std::size_t job);
  /// For another attempt.
  void put_back(std::size_t job);
  /// Gives the waiting jobs that can now never run, each with the dependency that failed it, and drops them.
  [[nodiscard]] std::vector<std::pair<std::size_t, std::size_t>> note_end(std::size_t job, bool succeeded);

  /// The jobs that wait for it, and whether they need its success.
  [[nodiscard]] const auto& followers(std::size_t job) const { return followers_[job]; }
  [[nodiscard]] const std::set<std::size_t>& waiting() const { return waiting_; }
  /// What is worth planning now: all of a short backlog, or else the most urgent that may start.
  [[nodiscard]] std::vector<std::size_t> horizon() const;

 private:
  using Line = std::set<std::pair<double, std::size_t>>;

  [[nodiscard]] Line& line_of(std::size_t job) { return ready_[workload_->places_of(job)]; }

  const Workload* workload_;
  std::vector<double> urgency_;
  std::vector<std::size_t> unmet_;
  std::vector<std::vector<std::pair<std::size_t, bool>>> followers_;
  std::set<std::size_t> waiting_;
  /// By the places that they may use, so that no device idles behind another's queue.
  std::map<std::vector<std::size_t>, Line> ready_;
};

}  // namespace fullwarp::jobs
