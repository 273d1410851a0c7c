#pragma once

#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "jobs/queue/job.hpp"
#include "jobs/slurm/events.hpp"

namespace fullwarp::jobs {

/// Where each job of a batch stands, by the events seen so far.
class Standing {
 public:
  enum class State : std::uint8_t { open, taken, ended };

  struct Entry {
    std::string key;
    std::int64_t turn = 0;
    State state = State::open;
    /// The allocation that has it, if that is known.
    std::string holder{};
    std::optional<records::Job> record{};
    /// A dependency that did not succeed, so that it cannot run.
    std::optional<std::size_t> doomed_by{};
  };

  /// `jobs` must outlive it. Of those that may start, the ones with a higher `urgency` come first.
  explicit Standing(const std::vector<Job>& jobs, std::vector<double> urgency = {});

  /// Gives the job, unless the event is old news or is for none of these jobs.
  std::optional<std::size_t> apply(const Turn& event, const std::string& author);

  [[nodiscard]] const Entry& operator[](std::size_t job) const { return entries_[job]; }
  [[nodiscard]] std::size_t size() const { return entries_.size(); }
  /// In all its turns. One that was cut short counts as one.
  [[nodiscard]] std::int64_t attempts(std::size_t job) const;
  /// Up to `most` jobs that may start.
  [[nodiscard]] std::vector<std::size_t> ready(std::size_t most) const;
  /// Those that have started, though a job that they follow is to run again. `reopened` are about to be
  /// opened.
  [[nodiscard]] std::vector<std::size_t> outdated(const std::vector<std::size_t>& reopened) const;
  /// Those that are open and not doomed, whether they may start or not.
  [[nodiscard]] std::size_t waiting() const { return waiting_.size(); }
  [[nodiscard]] const std::set<std::size_t>& taken() const { return taken_; }
  [[nodiscard]] std::size_t unfinished() const { return waiting_.size() + taken_.size(); }

 private:
  [[nodiscard]] bool has_failed(std::size_t job) const;
  /// Brings `waiting_` and `taken_` into line with its entry.
  void reindex(std::size_t job);
  void doom_followers(std::size_t first);
  /// It goes through every job, so it is only for events that may change which are doomed.
  void doom_anew();

  const std::vector<Job>* jobs_;
  std::vector<double> urgency_;
  std::vector<Entry> entries_;
  std::unordered_map<std::string, std::size_t> by_key_;
  std::vector<std::vector<std::size_t>> dependents_;
  std::set<std::pair<double, std::size_t>> waiting_;
  std::set<std::size_t> taken_;
  /// By job and turn, for the turns that ended.
  std::map<std::pair<std::size_t, std::int64_t>, std::int64_t> attempts_;
};

}  // namespace fullwarp::jobs
