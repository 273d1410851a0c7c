#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/progress.hpp"
#include "watch/change_tracker.hpp"
#include "watch/history.hpp"
#include "watch/sampler.hpp"

namespace fullwarp::watch {

struct WatchOptions {
  /// The words that start this program again.
  std::vector<std::string> program;
  verify::Rules rules;
  /// Empty for no probes.
  std::optional<Seconds> probe_interval;
  std::function<void(const records::Change&)> on_change;
  /// The user's command, if any. It hears how the machine differs from what it was last told.
  std::function<void(const records::Change&)> hook;
  Progress notice;
};

/// Keeps a history up to date with the machine.
class Watcher {
 public:
  Watcher(History history, WatchOptions options);

  /// Takes a sample, probes the cards that are due and idle, and tells each change. With `is_final`, no later
  /// sample will come to confirm it. It says whether the history has anything new. Throws `Unsupported` if
  /// the machine has never had a GPU.
  bool check(bool is_final);
  /// Forgets the baseline, the probes and the Xid errors that do not fail, so that the next check makes a new
  /// start. False, with nothing forgotten, if no GPU can be seen.
  [[nodiscard]] bool accept();

  [[nodiscard]] const History& history() const { return history_; }
  [[nodiscard]] bool wants_another_sample() const {
    return tracker_.has_unconfirmed() || hook_tracker_.has_unconfirmed();
  }

 private:
  void take_sample();
  void update_xids(const Sample& sample);
  [[nodiscard]] bool is_due(const records::Gpu& card, bool is_final) const;
  bool probe_due_cards(bool is_final);
  void update_software();
  [[nodiscard]] verify::Findings judge() const;
  [[nodiscard]] records::Change described(records::Change change) const;
  bool call_hook(const verify::Findings& findings, bool is_final);

  History history_;
  WatchOptions options_;
  Sampler sampler_;
  ChangeTracker tracker_, hook_tracker_;
  /// Of the latest probes, and of the latest sample.
  verify::Findings probe_gaps_, sample_gaps_;
  Variables probe_environment_;
  /// For how many samples in a row each card has been idle.
  std::map<std::string, int> idle_samples_;
  std::optional<double> log_read_s_;
  bool can_read_log_ = false, could_mark_ = true;
};

}  // namespace fullwarp::watch
