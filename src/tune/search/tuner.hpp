#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tune/search/confirmation.hpp"
#include "tune/search/setting_search.hpp"

namespace fullwarp::tune {

struct TunerOptions {
  Levels levels;
  Seconds max_time{};
  std::uint64_t seed = 0;
  std::function<void(const records::Trial&)> on_trial = [](const records::Trial&) {};
};

struct TunerResult {
  /// Without its `command`, `objective` and `load`.
  records::Tuning tuning;
  std::optional<Setting> winner{};
  std::vector<records::TunedParameter> parameters{};
};

/// Searches for the best setting, and confirms it, within the time.
class Tuner {
 public:
  Tuner(const Space& space, Testbed& testbed, TunerOptions options);

  /// A trial of an earlier run. Its time counts as spent, but there is always time to confirm.
  void restore(const records::Trial& trial);

  /// Throws `Interrupted`.
  [[nodiscard]] TunerResult run();

 private:
  using Answers = std::vector<std::string>;

  void search();
  [[nodiscard]] Confirmation confirm(Setting candidate);
  [[nodiscard]] TunerResult conclude(std::optional<Setting> candidate,
                                     const Confirmation& confirmation) const;
  void compare_answers(Setting winner, records::Tuning& tuning) const;

  /// Empty if the time ran out.
  std::optional<records::Trial> run_trial(Setting setting, bool confirms, Seconds deadline);
  /// A server that has worked may fail to start by chance, as when its port is taken. Then it gets one more
  /// try.
  std::optional<records::Trial> run_or_repeat(Setting setting, bool confirms, Seconds deadline);
  [[nodiscard]] std::optional<Setting> take_setting_to_retry();
  void collect_answers(Setting setting);
  void warn_of_failures(Setting winner, records::Tuning& tuning) const;

  [[nodiscard]] double warm_start_seconds(const records::Trial& trial) const;
  [[nodiscard]] Seconds usual_trial_time(std::optional<Setting> setting = {}) const;
  [[nodiscard]] Seconds time_to_confirm() const;
  [[nodiscard]] int most_runs() const;
  [[nodiscard]] bool fails_whatever_the_setting() const;

  const Space* space_;
  Testbed* testbed_;
  TunerOptions options_;
  SettingSearch search_;
  std::vector<records::Trial> trials_;
  Seconds spent_earlier_{}, deadline_{};
  /// What asking for greedy answers takes, and what it took in each trial that asked.
  Seconds answer_time_{};
  std::map<std::int64_t, Seconds> answer_times_;
  /// Those that hung in an earlier run, whose limits may have been shorter; and those that had their second
  /// try.
  std::set<Setting> hung_earlier_, retried_;
  bool ran_out_of_time_ = false;
  /// Of each start that was asked.
  std::map<Setting, std::vector<Answers>> answers_;
  records::Text why_no_answers_;
};

}  // namespace fullwarp::tune
