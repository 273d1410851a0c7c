// The error rates that docs/performance.md gives. Each test prints its own.
#include <fmt/core.h>

#include <cmath>
#include <cstdint>
#include <random>

#include "compare/scripted_executor.hpp"
#include "support/expect.hpp"

namespace fullwarp::compare {
namespace {

enum class Noise : std::uint8_t { normal, log_normal, outliers, drift };

struct Scenario {
  Noise noise;
  double deviation = 0.02;
  /// How much less time every variant but the baseline takes.
  double gain = 0;
  std::size_t variants = 2;
  std::optional<int> runs{};
};

/// A factor on a run's time.
double draw(const Scenario& scenario, Seconds now, std::mt19937& random) {
  const double z = std::normal_distribution()(random);
  // As skewed as exp(z), whose deviation is 2.16.
  if (scenario.noise == Noise::log_normal) return 1 + scenario.deviation * std::exp(z) / 2.16;
  const double factor = 1 + scenario.deviation * z;
  if (scenario.noise == Noise::drift) return factor * (1 + 0.005 * now.count());
  const bool outlier = scenario.noise == Noise::outliers && std::bernoulli_distribution(0.05)(random);
  return outlier ? factor * std::uniform_real_distribution(1.3, 3.0)(random) : factor;
}

struct Tally {
  int better = 0;
  int different = 0;
  int same = 0;
  int covered = 0;
  double median_runs = 0;
};

constexpr int kTrials = 1000;

/// A run takes half a second, so the default minute holds some fifty blocks.
Tally simulate(const Scenario& scenario) {
  Tally tally;
  std::vector<double> runs;
  for (std::uint32_t seed = 0; seed < kTrials; ++seed) {
    std::mt19937 random(seed + 1'000'000);
    ScriptedExecutor executor([&](std::size_t variant, Seconds now) {
      return took(500 * (variant == 0 ? 1 : 1 - scenario.gain) * draw(scenario, now, random));
    });
    const auto verdicts = executor.compare({.runs = scenario.runs, .seed = seed}, scenario.variants).verdicts;
    const records::Verdict& first = verdicts.at(0);
    tally.better += static_cast<int>(first.result == "better");
    tally.same += static_cast<int>(first.result == "same");
    tally.different += static_cast<int>(std::ranges::any_of(
        verdicts, [](const records::Verdict& v) { return v.result == "better" || v.result == "worse"; }));
    tally.covered +=
        static_cast<int>(first.ratio_low <= 1 - scenario.gain && first.ratio_high >= 1 - scenario.gain);
    runs.push_back(static_cast<double>(first.runs.value_or(0)));
  }
  tally.median_runs = measure::median(runs);
  fmt::print(
      "noise {:g}%, gain {:g}%, {} variants: of {} trials, {} different, {} better, {} same, {} covered; "
      "median {} "
      "runs\n",
      100 * scenario.deviation, 100 * scenario.gain, scenario.variants, kTrials, tally.different,
      tally.better, tally.same, tally.covered, tally.median_runs);
  return tally;
}

class Simulation : public testing::TestWithParam<Noise> {};

TEST_P(Simulation, ACommandAgainstItselfSeldomDiffers) {
  // Under heavy noise the margin shields nothing, and the stopping rule stands alone.
  for (const double deviation : {0.02, 0.15}) EXPECT_LE(simulate({GetParam(), deviation}).different, 50);
}

TEST_P(Simulation, NorWithAFixedCountOfRuns) {
  for (const int runs : {3, 5, 10})
    EXPECT_LE(simulate({.noise = GetParam(), .deviation = 0.15, .runs = runs}).different, 50);
}

TEST_P(Simulation, NorAmongSixVariants) {
  EXPECT_LE(simulate({.noise = GetParam(), .deviation = 0.15, .variants = 6}).different, 50);
}

TEST_P(Simulation, AGainOfFivePercentIsFoundSoon) {
  const Tally tally = simulate({.noise = GetParam(), .gain = 0.05});
  EXPECT_GE(tally.better, 950);
  EXPECT_GE(tally.covered, 950);
  EXPECT_LE(tally.median_runs, 15);
}

TEST_P(Simulation, AGainJustBeyondTheMarginIsSeldomCalledTheSame) {
  EXPECT_LE(simulate({.noise = GetParam(), .deviation = 0.01, .gain = 0.021}).same, 50);
}

std::string noise_name(const testing::TestParamInfo<Noise>& noise) {
  return std::vector{"normal", "log_normal", "outliers", "drift"}.at(noise.index);
}

INSTANTIATE_TEST_SUITE_P(Compare, Simulation,
                         testing::Values(Noise::normal, Noise::log_normal, Noise::outliers, Noise::drift),
                         noise_name);

}  // namespace
}  // namespace fullwarp::compare
