#include "tune/search/setting_search.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "measure/statistics.hpp"

namespace fullwarp::tune {
namespace {

/// So many trials of one setting say all that can be known of it.
constexpr std::size_t kMostTrials = 8;

double normal_below(double z) { return std::erfc(-z / std::numbers::sqrt2) / 2; }

/// The mean of max(0, x), for a normal x.
double expected_excess(double mean, double variance) {
  const double deviation = std::sqrt(std::max(variance, 1e-12));
  const double z = mean / deviation;
  return mean * normal_below(z) + deviation * std::exp(-z * z / 2) / std::sqrt(2 * std::numbers::pi);
}

/// A part of the noise comes with the server's start, and no number of runs averages it out.
double noise_factor_of(const records::Trial& trial) {
  constexpr double kOfTheStart = 0.3;
  return kOfTheStart + (1 - kOfTheStart) / std::max(0.25, static_cast<double>(trial.runs));
}

}  // namespace

SettingSearch::SettingSearch(const Space& space, std::uint64_t seed)
    : space_(&space),
      random_(seed),
      throughput_(space, {.effect = 0.2, .noise = 0.03, .cliff = -0.7}, random_),
      slo_ratio_(space, {.effect = 0.3, .noise = 0.06, .cliff = 0.7}, random_),
      failures_(space, random_) {}

void SettingSearch::add(const records::Trial& trial) {
  const auto setting = static_cast<Setting>(trial.setting);
  trials_of_[setting].push_back(trials_.size());
  trials_.push_back(trial);
}

bool SettingSearch::is_ruled_out(Setting setting) const {
  return ruled_out_.contains(setting) ||
         (count_trials(setting) > 0 && !trials_[trials_of_.at(setting).back()].is_result());
}

std::size_t SettingSearch::count_trials(Setting setting) const {
  const auto found = trials_of_.find(setting);
  return found == trials_of_.end() ? 0 : found->second.size();
}

bool SettingSearch::has_met_objective(Setting setting) const {
  if (count_trials(setting) == 0 || is_ruled_out(setting)) return false;
  int balance = 0;
  for (const std::size_t place : trials_of_.at(setting)) {
    const records::Trial& trial = trials_[place];
    if (trial.runs > 0 && trial.meets_slo) balance += *trial.meets_slo ? 1 : -1;
  }
  return balance > 0;
}

double SettingSearch::warmup_ratio() const {
  std::vector<double> ratios;
  for (const records::Trial& trial : trials_) {
    if (trial.runs > 0 && trial.value > 0)
      ratios.push_back(trial.warmup_value.value_or(0) / trial.value.value_or(1));
  }
  return ratios.empty() ? 1 : measure::median(ratios);
}

void SettingSearch::update() {
  std::vector<Observation> throughputs;
  std::vector<Observation> slo_ratios;
  const double warmup = std::max(warmup_ratio(), 0.1);
  double top = -HUGE_VAL;
  for (const records::Trial& trial : trials_) {
    const auto setting = static_cast<Setting>(trial.setting);
    if (!(trial.value > 0)) continue;
    const double value = std::log(trial.value.value_or(1) / (trial.runs > 0 ? 1 : warmup));
    throughputs.push_back({setting, value, noise_factor_of(trial)});
    top = std::max(top, value);
    if (trial.slo_ratio > 0) {
      const double ratio = std::clamp(std::log(trial.slo_ratio.value_or(1)), -2.0, 2.0);
      slo_ratios.push_back({setting, ratio, noise_factor_of(trial), std::pow(0.1 * ratio, 2)});
    }
  }
  // How far exactly a poor setting is behind says little about those at the top.
  for (Observation& one : throughputs) one.extra_variance = std::pow(0.03 * (top - one.value), 2);
  has_slo_ratios_ = !slo_ratios.empty();
  throughput_.fit(throughputs, random_);
  if (has_slo_ratios_) slo_ratio_.fit(slo_ratios, random_);

  std::vector<Setting> usable;
  std::vector<Setting> failed;
  std::vector<Setting> worked;
  for (const auto& [setting, places] : trials_of_) {
    const records::Trial& last = trials_[places.back()];
    // Where no bound explains a miss, requests failed.
    const bool has_failed =
        !last.is_result() || (last.meets_slo == false && last.slo_ratio.value_or(0) < 0.9);
    (has_failed ? failed : worked).push_back(setting);
    if (has_met_objective(setting)) usable.push_back(setting);
  }
  failures_.fit(failed, worked);
  leader_.reset();
  if (usable.empty()) return;
  const auto merit = [](const Candidate& one) {
    // One that is near a bound may not survive its confirmation.
    constexpr double kCostOfAMiss = 0.15;
    return one.throughput.mean + one.preference - kCostOfAMiss * (1 - one.chance);
  };
  leader_ = std::ranges::max(assess(usable, usable.front()), {}, merit).setting;
}

std::vector<SettingSearch::Candidate> SettingSearch::assess(const std::vector<Setting>& settings,
                                                            Setting reference) const {
  const std::vector<Estimate> throughputs = throughput_.estimate(settings, reference);
  const std::vector<Estimate> slo_ratios =
      has_slo_ratios_ ? slo_ratio_.estimate(settings, reference) : throughputs;
  std::vector<Candidate> candidates;
  for (std::size_t i = 0; i < settings.size(); ++i) {
    // A change must earn its place in the command line.
    constexpr double kCostOfChange = 0.002;
    constexpr double kWorthOfHeadroom = 0.01;
    Candidate& one = candidates.emplace_back(
        Candidate{settings[i], throughputs[i], 1, -kCostOfChange * space_->changes(settings[i])});
    if (has_slo_ratios_) {
      one.chance = normal_below(-slo_ratios[i].mean / std::sqrt(slo_ratios[i].variance));
      one.preference -= kWorthOfHeadroom * slo_ratios[i].mean;
    }
    if (!has_met_objective(settings[i])) one.chance *= 1 - failures_.chance_of_failure(settings[i]);
  }
  return candidates;
}

std::vector<Setting> SettingSearch::settings_to_consider() {
  constexpr std::size_t kMostAtOnce = 2000;
  std::vector<Setting> settings(std::min(space_->size(), kMostAtOnce));
  std::iota(settings.begin(), settings.end(), 0);
  if (space_->size() > kMostAtOnce) {
    // Half anywhere, and half within three changes of the leader.
    for (std::size_t i = 0; i < settings.size(); ++i) {
      settings[i] = i % 2 == 0 ? random_() % space_->size() : leader_.value_or(kBaseline);
      for (std::size_t changes = 1 + i % 3; changes > 0; --changes) {
        const std::size_t parameter = random_() % space_->parameters().size();
        settings[i] = space_->with_choice(settings[i], parameter,
                                          random_() % space_->parameters()[parameter].values.size());
      }
    }
    for (const auto& [setting, places] : trials_of_) settings.push_back(setting);
  }
  std::erase_if(settings, [&](Setting setting) {
    return is_ruled_out(setting) || count_trials(setting) >= kMostTrials;
  });
  // Ties then fall anywhere.
  std::ranges::shuffle(settings, random_);
  return settings;
}

std::optional<Setting> SettingSearch::next_without_leader(const std::vector<Candidate>& candidates) const {
  const auto promise = [&](const Candidate& one) {
    // A setting that has missed gets another try only if that may have been noise.
    if (count_trials(one.setting) > 0)
      return count_trials(one.setting) < 3 && one.chance > 0.3 ? one.chance / 4 : -1;
    return one.chance;
  };
  const Candidate best = std::ranges::max(candidates, {}, promise);
  return promise(best) < 0 ? std::nullopt : std::optional(best.setting);
}

Setting SettingSearch::least_like_those_tried(const std::vector<Setting>& settings) const {
  return std::ranges::min(settings, {}, [&](Setting setting) {
    std::size_t likeness = 0;
    for (const auto& [tried, places] : trials_of_) {
      // To share one value out of many counts for more.
      std::size_t shared = 0;
      for (std::size_t i = 0; i < space_->parameters().size(); ++i)
        shared += space_->choice(setting, i) == space_->choice(tried, i)
                      ? space_->parameters()[i].values.size()
                      : 0;
      likeness += shared * shared;
    }
    return std::pair(count_trials(setting), likeness);
  });
}

// Top-two expected improvement (Qin, Klabjan and Russo 2017): the challenger is the setting that is expected
// to exceed the leader by the most, and the trial goes to whichever of the two is less known.
std::optional<Setting> SettingSearch::next(double trials_left) {
  if (trials_.empty()) return kBaseline;
  std::vector<Setting> settings = settings_to_consider();
  // Where there is time for all, none is left to the model's guess.
  const std::size_t untried = space_->size() - trials_of_.size();
  const bool tries_all = untried > 0 && trials_left >= 1.5 * static_cast<double>(untried);
  if (tries_all) std::erase_if(settings, [&](Setting setting) { return count_trials(setting) > 0; });
  if (settings.empty()) return std::nullopt;
  constexpr std::size_t kSpreadOut = 6;
  if (trials_.size() < kSpreadOut && trials_of_.size() < space_->size())
    return least_like_those_tried(settings);
  if (!leader_) return next_without_leader(assess(settings, kBaseline));

  const Candidate leader = assess({*leader_}, *leader_).front();
  const auto promise = [&](const Candidate& one) {
    if (one.setting == leader.setting) return -1.0;
    const Estimate& own = one.throughput;
    const double gain = own.mean + one.preference - leader.throughput.mean - leader.preference;
    const double variance = own.variance + leader.throughput.variance - 2 * own.covariance;
    constexpr double kGainWorthATrial = 0.01;
    return one.chance * expected_excess(gain - kGainWorthATrial, variance);
  };
  const Candidate challenger = std::ranges::max(assess(settings, *leader_), {}, promise);
  if (tries_all) return challenger.setting;
  constexpr double kNegligibleGain = 0.0002;
  constexpr std::size_t kFewestToJudge = 25;
  const bool knows_enough = untried == 0 || trials_of_.size() >= kFewestToJudge;
  if (promise(challenger) < (knows_enough ? kNegligibleGain : 0)) return std::nullopt;
  const bool leader_is_less_known = leader.throughput.variance > challenger.throughput.variance;
  return leader_is_less_known && count_trials(*leader_) < kMostTrials ? leader.setting : challenger.setting;
}

TrialPlan SettingSearch::plan_for(Setting setting) const {
  TrialPlan plan;
  const auto use_level_of = [&](Setting known) {
    if (count_trials(known) == 0) return;
    const records::Trial& last = trials_[trials_of_.at(known).back()];
    plan.first_level = last.concurrency.value_or(last.rate.value_or(plan.first_level));
  };
  if (!trials_.empty()) use_level_of(leader_.value_or(static_cast<Setting>(trials_.back().setting)));
  use_level_of(setting);
  if (!leader_) return plan;
  plan.leading_value = std::exp(throughput_.estimate({{*leader_}}, *leader_).front().mean);
  // A second warm-up that drops a setting would teach nothing new.
  if (count_trials(setting) == 0) plan.leading_warmup_value = plan.leading_value * warmup_ratio();
  return plan;
}

bool SettingSearch::is_close_to_baseline() const {
  if (!leader_ || !has_met_objective(kBaseline)) return false;
  const std::vector<Estimate> both = throughput_.estimate({{*leader_, kBaseline}}, kBaseline);
  // With so many standard deviations, three rounds will most likely show it.
  constexpr double kClearGain = 6;
  return both.front().mean - both.back().mean < kClearGain * throughput_.noise();
}

records::TunedParameter SettingSearch::effect_of(std::size_t place, Setting winner) const {
  const Parameter& parameter = space_->parameters()[place];
  std::vector<Setting> settings(parameter.values.size());
  for (std::size_t i = 0; i < settings.size(); ++i) settings[i] = space_->with_choice(winner, place, i);
  const std::vector<Candidate> candidates = assess(settings, winner);
  const std::size_t best = space_->choice(winner, place);
  records::TunedParameter effect{.name = parameter.name, .best = parameter.values[best].label};
  for (std::size_t i = 0; i < settings.size(); ++i) {
    const std::string& label = effect.values.emplace_back(parameter.values[i].label);
    const auto has_value = [&](const records::Trial& trial) {
      return space_->choice(static_cast<Setting>(trial.setting), place) == i;
    };
    const auto has_figure = [&](const records::Trial& trial) { return has_value(trial) && trial.value > 0; };
    if (i == best) continue;
    // One failure may be due to any of its trial's values.
    if (std::ranges::none_of(trials_, has_figure) && std::ranges::count_if(trials_, has_value) < 2 &&
        !is_ruled_out(settings[i])) {
      effect.untried.push_back(label);
    } else if (is_ruled_out(settings[i]) || candidates[i].chance < 0.3 ||
               std::ranges::none_of(trials_, has_figure)) {
      effect.unusable.push_back(label);
    } else {
      const Estimate& own = candidates[i].throughput;
      const Estimate& winners = candidates[best].throughput;
      const double share = std::exp(std::min(own.mean - winners.mean, 0.0));
      if (100 * (1 - share) <= effect.loss_percent) continue;
      effect.loss_percent = 100 * (1 - share);
      effect.loss_error_percent =
          100 * share * std::sqrt(std::max(0.0, own.variance + winners.variance - 2 * own.covariance));
      effect.worst = label;
    }
  }
  return effect;
}

std::vector<records::TunedParameter> SettingSearch::parameter_effects(Setting winner) const {
  std::vector<records::TunedParameter> effects;
  for (std::size_t place = 0; place < space_->parameters().size(); ++place) {
    if (space_->parameters()[place].values.size() > 1) effects.push_back(effect_of(place, winner));
  }
  std::ranges::stable_sort(effects, std::greater(), &records::TunedParameter::loss_percent);
  return effects;
}

}  // namespace fullwarp::tune
