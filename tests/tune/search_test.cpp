#include <gmock/gmock.h>

#include <functional>

#include "tune/simulated_server.hpp"

namespace fullwarp::tune {
namespace {

namespace outcome = records::tuning_result;

constexpr SimulatedCosts kQuiet{.noise = 0.01, .start_noise = 0};

Landscape landscape_of(std::vector<SimulatedSetting> settings) {
  return {space_of({static_cast<int>(settings.size())}), std::move(settings)};
}

struct Tuned {
  TunerResult result;
  std::vector<records::Trial> trials;
  Seconds elapsed;
};

Tuned tune(const Landscape& landscape, Seconds max_time = std::chrono::hours(1),
           const std::vector<records::Trial>& earlier = {}) {
  SimulatedServer server(landscape, 1, kQuiet);
  std::vector<records::Trial> trials;
  Tuner tuner(landscape.space, server, {.max_time = max_time, .on_trial = [&](const records::Trial& trial) {
                                          trials.push_back(trial);
                                        }});
  for (const records::Trial& trial : earlier) tuner.restore(trial);
  TunerResult result = tuner.run();
  return {std::move(result), trials, server.elapsed()};
}

// bench/tune_search.cpp has the rates, over more servers.
TEST(Tuner, MostlyFindsTheBestOf200InAFifthOfTheGridsTime) {
  int found = 0;
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    const Landscape landscape = random_landscape(seed);
    const TunerResult result = tune_simulated(landscape, seed);
    found += is_within_3_percent(landscape, result.winner) ? 1 : 0;
    EXPECT_LE(result.tuning.elapsed_s, SimulatedCosts().grid_time(landscape).count() / 5 + 1e-6);
  }
  EXPECT_GE(found, 15);
}

TEST(Tuner, RarelyStatesAGainWhereAllSettingsAreEqual) {
  int gains = 0;
  for (std::uint64_t seed = 0; seed < 60; ++seed)
    gains += tune_simulated({space_of({4, 2})}, seed, {}, 5).winner == kBaseline ? 0 : 1;
  EXPECT_LE(gains, 3);
}

TEST(Tuner, StatesTheGainOfFreshRunsInTurns) {
  const Tuned tuned = tune(landscape_of({{100}, {150}, {200}, {400, 2}, {.crashes = true}}));
  const records::Tuning& tuning = tuned.result.tuning;
  EXPECT_EQ(tuned.result.winner, 2U);
  EXPECT_EQ(tuning.result, outcome::kBetter);
  EXPECT_EQ(tuning.settings_tried, 5);
  std::vector<std::int64_t> order;
  double product = 1;
  for (const records::Trial& trial : tuned.trials) {
    if (trial.confirms) order.push_back(trial.setting);
    if (trial.confirms && trial.setting == 2) product *= trial.value.value_or(0);
  }
  EXPECT_THAT(order, testing::ElementsAre(0, 2, 2, 0, 0, 2));
  EXPECT_NEAR(tuning.value.value_or(0), std::cbrt(product), 1e-9);
  EXPECT_LT(tuning.ratio_low, 2);
  EXPECT_GT(tuning.ratio_high, 2);
  EXPECT_THAT(tuned.result.parameters.at(0).unusable, testing::ElementsAre("8", "16"));
  EXPECT_NEAR(tuned.result.parameters.at(0).loss_percent.value_or(0), 50, 5);
}

TEST(Tuner, DropsAClearLoserAfterItsWarmUp) {
  const Tuned tuned = tune(landscape_of({{100}, {20}}));
  EXPECT_EQ(tuned.trials.at(1).runs, 0);
  EXPECT_EQ(std::ranges::count(tuned.trials, 1, &records::Trial::setting), 1);
  EXPECT_EQ(tuned.result.tuning.result, outcome::kBaselineAsGood);
}

TEST(Tuner, NamesNoWinnerIfNothingMeetsTheObjective) {
  const Tuned tuned = tune(landscape_of({{100, 3}, {200, 2}, {.crashes = true}}));
  EXPECT_EQ(tuned.result.tuning.result, outcome::kNone);
  EXPECT_FALSE(tuned.result.tuning.params);
  EXPECT_EQ(tuned.trials.size(), 3U);
}

TEST(Tuner, ASlowerSettingWinsIfTheBaselineMissesOrCrashes) {
  for (const SimulatedSetting& baseline : {SimulatedSetting{200, 2}, {.crashes = true}}) {
    const Tuned tuned = tune(landscape_of({baseline, {100}}));
    EXPECT_EQ(tuned.result.winner, 1U);
    EXPECT_EQ(tuned.result.tuning.result, outcome::kBaselineFails);
    EXPECT_EQ(tuned.result.tuning.baseline_value.has_value(), !baseline.crashes);
  }
}

TEST(Tuner, AWinnerThatFailsItsConfirmationGivesWayToTheNext) {
  const std::vector<records::Trial> all = tune(landscape_of({{100}, {150}, {200}})).trials;
  const Tuned tuned =
      tune(landscape_of({{100}, {150}, {200, 1.5}}), std::chrono::hours(1), {all.begin(), all.end() - 6});
  EXPECT_EQ(tuned.result.winner, 1U);
  EXPECT_EQ(tuned.result.tuning.result, outcome::kBetter);
}

TEST(Tuner, WithNoTimeToConfirmItClaimsNothingAndAResumedRunDoes) {
  const Landscape landscape = landscape_of({{100}, {200}});
  const Tuned first = tune(landscape, Seconds(40));
  EXPECT_EQ(first.result.tuning.result, outcome::kUnconfirmed);
  EXPECT_LE(first.elapsed, Seconds(40));

  EXPECT_EQ(tune(landscape, Seconds(1000), first.trials).result.winner, 1U);
}

TEST(Tuner, AnUnconfirmedSettingThatLostToTheBaselineIsNotOffered) {
  const Landscape landscape = landscape_of({{100}, {100}});
  int lost = 0;
  for (std::uint64_t seconds = 60; seconds < 200; ++seconds) {
    SimulatedServer server(landscape, seconds, kQuiet);
    const records::Tuning tuning =
        Tuner(landscape.space, server, {.max_time = Seconds(seconds)}).run().tuning;
    if (tuning.result != outcome::kUnconfirmed) continue;
    EXPECT_GE(tuning.value, tuning.baseline_value) << seconds;
    lost += tuning.rival_params ? 1 : 0;
  }
  EXPECT_GT(lost, 0);
}

TEST(Tuner, NeitherAColdFirstStartNorACrashEndsTheSearch) {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    const Landscape landscape = landscape_of({{100}, {.crashes = true}, {200}, {.crashes = true}, {200}});
    SimulatedServer server(
        landscape, seed, {.start = Seconds(1), .noise = 0.01, .start_noise = 0, .cold_start = Seconds(150)});
    const records::Tuning tuning =
        Tuner(landscape.space, server, {.max_time = Seconds(300), .seed = seed}).run().tuning;
    EXPECT_EQ(tuning.result, outcome::kBetter) << seed;
  }
}

TEST(Tuner, SaysNothingOfAValueThatItDidNotTry) {
  const Tuned tuned = tune(landscape_of({{100}, {100}, {100}, {100}, {100}}), Seconds(250));
  const records::TunedParameter& effect = tuned.result.parameters.at(0);
  EXPECT_GE(tuned.result.tuning.settings_tried, 2);
  EXPECT_FALSE(effect.untried.empty());
  EXPECT_EQ(std::ssize(effect.untried), 5 - tuned.result.tuning.settings_tried);
  EXPECT_THAT(effect.untried, testing::Not(testing::Contains(effect.worst.value_or(""))));
}

TEST(SettingSearch, BlamesNoValueForOneFailureOfSeveral) {
  const Space space = space_of({2, 2});
  SettingSearch search(space, 0);
  search.add({.setting = 0, .status = records::status::kOk, .value = 100, .meets_slo = true, .runs = 1});
  search.add({.setting = 3, .status = records::status::kOutOfMemory});
  search.update();
  for (const records::TunedParameter& effect : search.parameter_effects(0)) {
    EXPECT_THAT(effect.unusable, testing::IsEmpty());
    EXPECT_THAT(effect.untried, testing::ElementsAre("b"));
  }
}

TEST(LevelSearch, TriesEachListedLevel) {
  const auto peaked = [](double level) { return Step{.value = level == 12 ? 2.0 : 1.0, .meets = true}; };
  const Levels listed = Levels::listed(Levels::Kind::concurrency, {8, 12, 16});
  LevelSearch search(listed, 16, 0);
  while (const std::optional<double> level = search.next()) search.report(peaked(*level));
  EXPECT_EQ(search.best_level(), 12);
}

TEST(Confirmation, ALargeGainThatTwoRoundsCannotShowIsNotCalledNone) {
  Confirmation confirmation;
  for (const auto& [candidate, baseline] : {std::pair(73.4, 52.7), {66.2, 57.7}})
    confirmation.add_round({.value = candidate, .meets_slo = true},
                           records::Trial{.value = baseline, .meets_slo = true});
  EXPECT_FALSE(confirmation.shows_gain());
  EXPECT_TRUE(confirmation.was_cut_short());
}

TEST(Tuner, FindsAGoodSettingAmongAMillion) {
  Landscape landscape{space_of({10, 10, 10, 10, 10, 10})};
  for (Setting setting = 0; setting < landscape.space.size(); ++setting)
    landscape.settings[setting].throughput =
        100.0 * static_cast<double>(1 + landscape.space.choice(setting, 2));
  EXPECT_EQ(landscape.space.choice(tune(landscape, Seconds(900)).result.winner.value_or(0), 2), 9U);
}

/// The level that it settles on, and how many it tried.
std::pair<double, int> search_levels(const Levels& levels, double worthwhile,
                                     const std::function<Step(double)>& server) {
  LevelSearch search(levels, levels.first, worthwhile);
  int steps = 0;
  for (; const std::optional<double> level = search.next(); ++steps) search.report(server(*level));
  return {search.best_level(), steps};
}

TEST(LevelSearch, StopsWhereTheObjectiveBreaksOrTheServerIsSaturated) {
  const Levels any = Levels::any_concurrency();
  for (const double most : {1, 3, 13, 45, 1024})
    EXPECT_EQ(
        search_levels(any, 0, [&](double level) { return Step{.value = level, .meets = level <= most}; })
            .first,
        most);
  for (const double slots : {1, 2, 16})
    EXPECT_EQ(search_levels(
                  any, 0, [&](double level) { return Step{.value = std::min(level, slots), .meets = true}; })
                  .first,
              slots);
  const auto up_to_77 = [](double rate) { return Step{.value = rate, .meets = rate <= 77}; };
  EXPECT_THAT(search_levels(Levels::any_rate(10), 0, up_to_77).first,
              testing::AllOf(testing::Gt(73), testing::Le(77)));
  EXPECT_EQ(search_levels(Levels::listed(Levels::Kind::rate, {80, 50, 60, 70}), 0, up_to_77).first, 70);
}

TEST(LevelSearch, GivesUpOnASettingThatCannotWin) {
  const auto slow = [](double level) { return Step{.value = 10, .meets = level < 2}; };
  EXPECT_EQ(search_levels(Levels::any_concurrency(), 50, slow).second, 1);
  EXPECT_EQ(search_levels(Levels::any_concurrency(), 0, slow).first, 1);
}

}  // namespace
}  // namespace fullwarp::tune
