#include "tune/search/tuner.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "fullwarp/core/error.hpp"
#include "tune/results/results.hpp"

namespace fullwarp::tune {

namespace result = records::tuning_result;

namespace {

/// The model's cost grows with the cube of the trials, and so many have taught it all that they can.
constexpr std::size_t kMostSearchTrials = 250;

Record params_of(const Space& space, Setting setting) { return Record::of_texts(space.labels(setting)); }

/// The median of a field, over the trials that have it.
records::Number typical(const std::vector<records::Trial>& trials, records::Number records::Trial::* field) {
  std::vector<double> values;
  for (const records::Trial& trial : trials) {
    if (const records::Number value = trial.*field) values.push_back(*value);
  }
  std::ranges::sort(values);
  return values.empty() ? records::Number() : values[(values.size() - 1) / 2];
}

std::int64_t count_differences(const std::vector<std::string>& a, const std::vector<std::string>& b) {
  std::int64_t count = 0;
  for (std::size_t i = 0; i < std::min(a.size(), b.size()); ++i) count += a[i] == b[i] ? 0 : 1;
  return count;
}

}  // namespace

Tuner::Tuner(const Space& space, Testbed& testbed, TunerOptions options)
    : space_(&space), testbed_(&testbed), options_(std::move(options)), search_(space, options_.seed) {}

void Tuner::restore(const records::Trial& trial) {
  search_.add(trials_.emplace_back(trial));
  spent_earlier_ += Seconds(trial.elapsed_s.value_or(0));
  if (trial.status == records::trial_status::kHung) hung_earlier_.insert(static_cast<Setting>(trial.setting));
}

// The first start may download the model or compile kernels, which no later one does.
double Tuner::warm_start_seconds(const records::Trial& trial) const {
  const auto first =
      std::ranges::find_if(trials_, [](const records::Trial& one) { return one.start_s.has_value(); });
  if (first == trials_.end() || &*first != &trial) return trial.start_s.value_or(0);
  double slowest_later = 0;
  for (const records::Trial& later : std::span(first + 1, trials_.end()))
    slowest_later = std::max(slowest_later, later.start_s.value_or(0));
  return std::min(trial.start_s.value_or(0), slowest_later);
}

Seconds Tuner::usual_trial_time(std::optional<Setting> setting) const {
  std::vector<double> times;
  for (const records::Trial& trial : trials_) {
    if (trial.runs == 0 || (setting && trial.setting != static_cast<std::int64_t>(*setting))) continue;
    const auto asked = answer_times_.find(trial.trial);
    times.push_back(trial.elapsed_s.value_or(0) - trial.start_s.value_or(0) + warm_start_seconds(trial) -
                    (asked == answer_times_.end() ? 0 : asked->second.count()));
  }
  return Seconds(times.empty() ? 0 : measure::mean_of(times));
}

Seconds Tuner::time_to_confirm() const {
  const std::optional<Setting> leader = search_.leader();
  if (!leader) return 2 * Confirmation::kFirstLook * usual_trial_time();
  const Seconds round =
      usual_trial_time(leader) + std::max(usual_trial_time(kBaseline), usual_trial_time(leader));
  const Seconds fewest = 1.05 * Confirmation::kFirstLook * round + 2 * answer_time_;
  if (leader == kBaseline) return std::min(fewest, options_.max_time / 2);
  if (!search_.is_close_to_baseline()) return fewest;
  return std::max(fewest, std::min(fewest + Confirmation::kFirstLook * round, options_.max_time / 3));
}

// Where a start takes longer than a run of the load, a second run is the cheaper way to a better figure.
int Tuner::most_runs() const {
  double start_s = 0;
  double run_s = 0;
  for (const records::Trial& trial : trials_) {
    if (trial.runs == 0) continue;
    start_s += warm_start_seconds(trial);
    run_s +=
        (trial.elapsed_s.value_or(0) - trial.start_s.value_or(0)) / (static_cast<double>(trial.runs) + 0.25);
  }
  return run_s > 0 ? static_cast<int>(std::min(1.5 + start_s / run_s, 4.0)) : 1;
}

bool Tuner::fails_whatever_the_setting() const {
  constexpr std::size_t kEnoughToTell = 12;
  return trials_.size() >= kEnoughToTell && std::ranges::all_of(trials_, [&](const records::Trial& trial) {
           return !trial.is_result() && trial.status != records::status::kOutOfMemory &&
                  trial.reason == trials_.front().reason;
         });
}

void Tuner::collect_answers(Setting setting) {
  // The baseline answers twice, to show whether it agrees with itself.
  if (why_no_answers_ || answers_[setting].size() >= (setting == kBaseline ? 2U : 1U)) return;
  const Seconds began = testbed_->elapsed();
  try {
    answers_[setting].push_back(testbed_->greedy_answers());
    answer_time_ = testbed_->elapsed() - began;
  } catch (const Unsupported& error) {
    why_no_answers_ = error.what();
  }
  answer_times_[std::ssize(trials_) + 1] = testbed_->elapsed() - began;
}

std::optional<records::Trial> Tuner::run_trial(Setting setting, bool confirms, Seconds deadline) {
  TrialPlan plan = search_.plan_for(setting);
  if (plan.first_level == 0) plan.first_level = options_.levels.first;
  // Early on, most leaders are soon overtaken, and a rough figure will do.
  const bool is_early = spent_earlier_ + testbed_->elapsed() < 0.4 * options_.max_time;
  plan.most_runs = confirms || is_early ? 1 : most_runs();
  if (confirms) plan.leading_value = plan.leading_warmup_value = 0;
  records::Trial trial{.trial = std::ssize(trials_) + 1,
                       .setting = static_cast<std::int64_t>(setting),
                       .params = params_of(*space_, setting),
                       .confirms = confirms,
                       .meets_slo = false};
  const Seconds began = testbed_->elapsed();
  try {
    testbed_->start(setting, trial.trial, deadline);
    trial.start_s = (testbed_->elapsed() - began).count();
    // The first trial asks too, so that the time kept for the confirmation allows for it.
    if (confirms ? search_.leader() != kBaseline : trials_.empty() && space_->size() > 1)
      collect_answers(setting);
    records::Trial measured = trial;
    measure_trial(*testbed_, options_.levels, plan, measured);
    trial = std::move(measured);
  } catch (const SettingFailure& failure) {
    trial.status = failure.status();
    trial.reason = failure.what();
  } catch (const OutOfTime&) {
    testbed_->stop();
    ran_out_of_time_ = true;
    return std::nullopt;
  }
  trial.log = testbed_->stop();
  trial.elapsed_s = (testbed_->elapsed() - began).count();
  search_.add(trials_.emplace_back(trial));
  options_.on_trial(trial);
  return trial;
}

std::optional<records::Trial> Tuner::run_or_repeat(Setting setting, bool confirms, Seconds deadline) {
  const bool has_worked = std::ranges::any_of(trials_, [&](const records::Trial& trial) {
    return trial.setting == static_cast<std::int64_t>(setting) && trial.is_result();
  });
  std::optional<records::Trial> trial = run_trial(setting, confirms, deadline);
  if (!trial || trial->start_s || !has_worked || !retried_.insert(setting).second) return trial;
  return run_trial(setting, confirms, deadline);
}

std::optional<Setting> Tuner::take_setting_to_retry() {
  if (!hung_earlier_.empty()) return hung_earlier_.extract(hung_earlier_.begin()).value();
  // The first start also downloads the model and fills the caches, so its failure may not be the baseline's.
  const bool may_have_been_cold = std::ranges::count(trials_, 0, &records::Trial::setting) == 1 &&
                                  !trials_.front().is_result() &&
                                  trials_.front().status != records::status::kOutOfMemory;
  return may_have_been_cold && trials_.back().is_result() ? std::optional(kBaseline) : std::nullopt;
}

void Tuner::search() {
  while (trials_.size() < kMostSearchTrials && !fails_whatever_the_setting()) {
    // Until there is something to confirm, and something to compare it with, the search may take all the
    // time.
    const bool has_a_choice =
        search_.leader() && std::ranges::any_of(trials_, [](const records::Trial& trial) {
          return trial.setting != 0 && trial.is_result();
        });
    const Seconds end = deadline_ - (has_a_choice ? time_to_confirm() : Seconds());
    const Seconds left = end - testbed_->elapsed();
    const Seconds usual = usual_trial_time();
    const std::optional<Setting> retry = take_setting_to_retry();
    const std::optional<Setting> setting = retry ? retry : search_.next(usual > Seconds() ? left / usual : 0);
    if (!setting) return;
    if (left <= 0.7 * usual && !retry) {
      ran_out_of_time_ = true;
      return;
    }
    if (!run_or_repeat(*setting, false, retry ? deadline_ : std::min(deadline_, end + usual))) return;
    search_.update();
  }
}

Confirmation Tuner::confirm(Setting candidate) {
  const bool has_baseline =
      candidate != kBaseline && std::ranges::any_of(trials_, [](const records::Trial& trial) {
        return trial.setting == 0 && trial.is_result();
      });
  Confirmation confirmation;
  for (Seconds round{}; !confirmation.is_settled() && testbed_->elapsed() + 0.9 * round < deadline_;) {
    const Seconds began = testbed_->elapsed();
    // The order alternates, so that a machine which warms up favours neither.
    const bool baseline_first = has_baseline && confirmation.rounds() % 2 == 0;
    std::optional<records::Trial> baseline;
    if (baseline_first) baseline = run_or_repeat(kBaseline, true, deadline_);
    if (baseline_first && !baseline) break;
    std::optional<records::Trial> trial = run_or_repeat(candidate, true, deadline_);
    if (!trial) break;
    if (has_baseline && !baseline_first) baseline = run_or_repeat(kBaseline, true, deadline_);
    if (has_baseline && !baseline) break;
    confirmation.add_round(std::move(*trial), std::move(baseline));
    round = testbed_->elapsed() - began;
  }
  return confirmation;
}

TunerResult Tuner::run() {
  search_.update();
  deadline_ = options_.max_time - spent_earlier_;
  if (!trials_.empty()) deadline_ = std::max(deadline_, 1.1 * time_to_confirm());
  while (true) {
    search();
    const std::optional<Setting> candidate = search_.leader();
    if (!candidate) return conclude(std::nullopt, {});
    const Confirmation confirmation = confirm(*candidate);
    if (confirmation.rounds() == 0 || confirmation.candidate_holds())
      return conclude(candidate, confirmation);
    search_.rule_out(*candidate);
    search_.update();
  }
}

void Tuner::compare_answers(Setting winner, records::Tuning& tuning) const {
  const auto of = [&](Setting setting) {
    const auto found = answers_.find(setting);
    return found == answers_.end() ? std::vector<Answers>() : found->second;
  };
  const std::vector<Answers> own = of(winner);
  const std::vector<Answers> baseline = of(kBaseline);
  // An empty reason is that of a server which is no language model.
  if (why_no_answers_ == "") return;
  if (own.empty() || baseline.empty()) {
    tuning.answers_reason =
        why_no_answers_.value_or(own.empty() ? "the time ran out" : "the baseline did not run");
    return;
  }
  tuning.answers = std::ssize(baseline.front());
  tuning.answers_changed = count_differences(baseline.front(), own.front());
  if (baseline.size() > 1) tuning.answers_unstable = count_differences(baseline.front(), baseline.back());
}

void Tuner::warn_of_failures(Setting winner, records::Tuning& tuning) const {
  std::set<std::int64_t> told;
  for (const records::Trial& failed : trials_) {
    const bool is_winner = failed.setting == static_cast<std::int64_t>(winner);
    const bool was_faster = std::ranges::any_of(trials_, [&](const records::Trial& trial) {
      return trial.setting == failed.setting && trial.meets_slo == true &&
             trial.value > 1.1 * tuning.value.value_or(HUGE_VAL);
    });
    if (failed.is_result() || !(is_winner || was_faster) || !told.insert(failed.setting).second) continue;
    tuning.warnings.push_back(fmt::format("{} {} in trial {}: {}", params_cell(failed.params),
                                          is_winner ? "failed once," : "was faster, but failed", failed.trial,
                                          failed.reason.value_or("")));
  }
}

TunerResult Tuner::conclude(std::optional<Setting> candidate, const Confirmation& confirmation) const {
  TunerResult outcome{.tuning = {.result = result::kNone,
                                 .trials = std::ssize(trials_),
                                 .settings = static_cast<std::int64_t>(space_->size()),
                                 .settings_tried = static_cast<std::int64_t>(search_.settings_tried()),
                                 .rounds = static_cast<std::int64_t>(confirmation.rounds()),
                                 .elapsed_s = (spent_earlier_ + testbed_->elapsed()).count()}};
  records::Tuning& tuning = outcome.tuning;
  if (const auto measured = std::ranges::find_if(trials_, &records::Trial::is_result);
      measured != trials_.end())
    tuning.unit = measured->unit;
  if (ran_out_of_time_ && !trials_.empty() &&
      (trials_.size() < 2 * confirmation.rounds() + std::min<std::size_t>(space_->size(), 12)))
    tuning.warnings.emplace_back("--max-time cut the search short. Raise it, and add --resume");
  if (!candidate) return outcome;

  const records::Number value = Confirmation::value_of(confirmation.candidate());
  tuning.baseline_value = candidate == kBaseline ? value : Confirmation::value_of(confirmation.baseline());
  if (const std::optional<measure::Range> interval = confirmation.interval()) {
    tuning.ratio = std::sqrt(interval->low * interval->high);
    tuning.ratio_low = interval->low;
    tuning.ratio_high = interval->high;
  }
  outcome.winner = candidate;
  if (confirmation.was_cut_short() || (space_->size() > 1 && search_.settings_tried() == 1)) {
    tuning.result = result::kUnconfirmed;
    if (confirmation.baseline_holds() && tuning.baseline_value >= value) outcome.winner = kBaseline;
  } else if (candidate != kBaseline && !confirmation.baseline_holds()) {
    tuning.result = result::kBaselineFails;
  } else if (confirmation.shows_gain()) {
    tuning.result = result::kBetter;
  } else {
    tuning.result = result::kBaselineAsGood;
    outcome.winner = kBaseline;
  }
  const Setting winner = outcome.winner.value_or(kBaseline);
  const std::vector<records::Trial>& trials =
      winner == candidate ? confirmation.candidate() : confirmation.baseline();
  if (winner != candidate) tuning.rival_params = params_of(*space_, *candidate);
  tuning.params = params_of(*space_, winner);
  tuning.value = Confirmation::value_of(trials);
  tuning.concurrency = typical(trials, &records::Trial::concurrency);
  tuning.rate = typical(trials, &records::Trial::rate);
  if (winner != kBaseline) compare_answers(winner, tuning);
  warn_of_failures(winner, tuning);
  outcome.parameters = search_.parameter_effects(winner);
  return outcome;
}

}  // namespace fullwarp::tune
