#include <algorithm>
#include <random>
#include <set>

#include "compare/scripted_executor.hpp"
#include "support/expect.hpp"

namespace fullwarp::compare {
namespace {

using testing::Contains;
using testing::DoubleNear;
using testing::Optional;

records::Verdict noisy_verdict(double a, double b, double noise,
                               ExperimentOptions plan = {.higher_is_better = true}) {
  std::mt19937 random(1);
  ScriptedExecutor executor([&](std::size_t variant, Seconds) {
    return printed((variant == 0 ? a : b) * (1 + noise * std::normal_distribution()(random)));
  });
  return executor.compare(plan).verdicts.at(0);
}

TEST(Experiment, ATinyDifferenceIsTheSame) { EXPECT_EQ(noisy_verdict(823.2, 823.5, 0.001).result, "same"); }

TEST(Experiment, ARealDifferenceWithinTheMarginIsTheSame) {
  EXPECT_EQ(noisy_verdict(100, 101.3, 0.001).result, "same");
  EXPECT_EQ(noisy_verdict(100, 101.3, 0.001, {.margin = 0.005}).result, "worse");
  EXPECT_EQ(noisy_verdict(100, 102, 0).result, "same");
}

TEST(Experiment, TheRatioIsBOverAWhicheverWayIsBetter) {
  const records::Verdict rate = noisy_verdict(34.7, 50.6, 0);
  EXPECT_EQ(rate.result, "better");
  EXPECT_THAT(rate.ratio, Optional(DoubleNear(1.458, 0.0005)));
  EXPECT_EQ(rate.a_median, 34.7);
  const records::Verdict time = noisy_verdict(34.7, 50.6, 0, {});
  EXPECT_EQ(time.result, "worse");
  EXPECT_EQ(time.ratio, rate.ratio);
}

TEST(Experiment, TooFewRunsAreInconclusive) {
  const records::Verdict one = noisy_verdict(1, 2, 0, {.runs = 1});
  EXPECT_EQ(one.result, "inconclusive");
  EXPECT_EQ(one.ratio_low, std::nullopt);
  EXPECT_EQ(noisy_verdict(100, 103, 0.1, {.runs = 4}).result, "inconclusive");
  EXPECT_EQ(noisy_verdict(100, 150, 0.01, {.runs = 3}).result, "worse");
}

TEST(Experiment, ALargeDifferenceRunsOnUntilItsSizeIsKnown) {
  const std::vector<double> times{300, 2700, 20000};
  std::size_t calls = 0;
  ScriptedExecutor executor(
      [&](std::size_t variant, Seconds) { return took(variant == 0 ? 100 : times[calls++ % 3]); });
  const records::Verdict verdict = executor.compare({.warmup = 0, .max_time = Seconds(1e4)}).verdicts.at(0);
  EXPECT_EQ(verdict.result, "worse");
  EXPECT_THAT(verdict.ratio_low, Optional(testing::Gt(5)));
}

TEST(Experiment, WorkLeftInTheBackgroundCannotWin) {
  const auto result = [](std::size_t leaves_jobs, double its_time) {
    ScriptedExecutor executor([&](std::size_t variant, Seconds) {
      Execution trial = took(variant == leaves_jobs ? its_time : 100);
      trial.left_jobs = variant == leaves_jobs;
      return trial;
    });
    return executor.compare().verdicts.at(0).result;
  };
  EXPECT_EQ(result(1, 50), "inconclusive");
  EXPECT_EQ(result(1, 100), "inconclusive");
  EXPECT_EQ(result(1, 200), "worse");
  EXPECT_EQ(result(0, 50), "inconclusive");
  EXPECT_EQ(result(0, 200), "better");
}

TEST(Experiment, FixedCountsAreObeyedInShuffledBlocks) {
  ScriptedExecutor executor(
      [](std::size_t variant, Seconds) { return took(1000.0 * static_cast<double>(variant + 1)); });
  const ComparisonResult outcome = executor.compare({.warmup = 2, .runs = 30}, 3);
  ASSERT_EQ(executor.order.size(), 3U * 32);
  std::set<std::vector<std::size_t>> orders;
  for (auto block = executor.order.begin(); block != executor.order.end(); block += 3) {
    const std::vector<std::size_t> order(block, block + 3);
    EXPECT_THAT(order, testing::UnorderedElementsAre(0, 1, 2));
    orders.insert(order);
  }
  EXPECT_EQ(orders.size(), 6U);
  EXPECT_EQ(outcome.variants.at(2).runs, 30);
  EXPECT_EQ(outcome.variants.at(2).warmup_runs, 2);
}

TEST(Experiment, ASlowStartReadsAsTheSettledFigureOrIsCalledUnsettled) {
  for (int slow_ms = 50; slow_ms <= 1300; slow_ms += 50) {
    ScriptedExecutor executor(
        [&](std::size_t, Seconds now) { return took(now < Milliseconds(slow_ms) ? 11 : 8.8); });
    const records::Verdict verdict = executor.compare().verdicts.at(0);
    if (slow_ms <= 1000) {
      EXPECT_EQ(verdict.a_median, 8.8) << slow_ms;
    } else if (verdict.a_median != 8.8) {
      EXPECT_THAT(verdict.warnings, Contains("drifting")) << slow_ms;
    }
  }
}

TEST(Experiment, LongRunsWarmUpUntilTheyStopImproving) {
  const std::vector<double> times{2000, 1600, 1300, 1100, 1000};
  std::vector<std::size_t> calls(2);
  ScriptedExecutor executor(
      [&](std::size_t variant, Seconds) { return took(times[std::min<std::size_t>(calls[variant]++, 4)]); });
  const records::Variant variant = executor.compare().variants.at(0);
  EXPECT_EQ(variant.warmup_runs, 6);
  EXPECT_EQ(variant.max, 1000);
}

TEST(Experiment, AWarmUpThatNeverEndsIsAWarningWithARemedy) {
  ScriptedExecutor executor([](std::size_t, Seconds now) { return took(100 / (1 + now.count())); });
  const ComparisonResult outcome = executor.compare({.max_time = Seconds(3)});
  EXPECT_THAT(outcome.verdicts.at(0).warnings, Contains("unsettled"));
  EXPECT_THAT(outcome.findings.at(0).remedy, Optional(HasSubstr("--max-time")));
}

TEST(Experiment, SteadyDriftIsNotADifference) {
  ScriptedExecutor executor([](std::size_t, Seconds now) { return took(100 * (1 + 0.02 * now.count())); });
  const records::Verdict verdict = executor.compare({.runs = 40}).verdicts.at(0);
  EXPECT_EQ(verdict.result, "same");
  EXPECT_THAT(verdict.warnings, Contains("drifting"));
}

TEST(Experiment, NoiseIsSeldomCalledDrift) {
  std::mt19937 random(1);
  for (const int runs : {4, 6, 9, 12, 30}) {
    int warned = 0;
    for (int trial = 0; trial < 400; ++trial) {
      ScriptedExecutor executor(
          [&](std::size_t, Seconds) { return printed(100 + 10 * std::normal_distribution()(random)); });
      warned += static_cast<int>(std::ranges::count(
          executor.compare({.warmup = 0, .runs = runs}).verdicts.at(0).warnings, "drifting"));
    }
    EXPECT_LE(warned, 20) << runs;
  }
}

TEST(Experiment, AVariantThatIsSometimesMuchSlowerIsNotSimplyTheSame) {
  std::mt19937 random(1);
  for (const double noise : {0.0, 0.002}) {
    int calls = 0;
    ScriptedExecutor executor([&](std::size_t variant, Seconds) {
      return printed((variant == 1 && ++calls % 7 == 0 ? 2000 : 100) *
                     (1 + noise * std::normal_distribution()(random)));
    });
    const records::Verdict verdict = executor.compare({.warmup = 0}).verdicts.at(0);
    EXPECT_TRUE(verdict.result == "inconclusive" || verdict.warnings == std::vector<std::string>{"outliers"})
        << noise;
  }
}

TEST(Experiment, ACoarseMetricSeldomMisleads) {
  std::mt19937 random(1);
  int falsely_same = 0;
  int falsely_different = 0;
  for (int trial = 0; trial < 200; ++trial) {
    const auto coin = [&] { return printed(10 + static_cast<double>(random() % 2)); };
    ScriptedExecutor slower(
        [&](std::size_t variant, Seconds) { return variant == 0 ? printed(10) : coin(); });
    falsely_same += static_cast<int>(slower.compare().verdicts.at(0).result == "same");
    ScriptedExecutor alike([&](std::size_t, Seconds) { return coin(); });
    falsely_different += static_cast<int>(alike.compare({.runs = 2}).verdicts.at(0).result != "inconclusive");
  }
  EXPECT_LE(falsely_same, 10);
  EXPECT_LE(falsely_different, 10);
}

TEST(Experiment, AWarmUpThatGoesOnIntoAFewLongRunsIsAWarning) {
  double figure = 3100;
  ScriptedExecutor executor(
      [&](std::size_t variant, Seconds) { return printed(variant == 0 ? 100 : figure = figure / 2 + 50); });
  EXPECT_THAT(executor.compare({.max_time = Seconds(0.95)}).verdicts.at(0).warnings, Contains("unsettled"));
}

TEST(Experiment, UnitsAreNeverMixed) {
  for (const Seconds from : {Seconds(0), Seconds(1)}) {
    ScriptedExecutor executor([&](std::size_t variant, Seconds now) {
      Execution trial = printed(950);
      trial.figures.front().unit = variant == 1 && now >= from ? "s" : "ms";
      return trial;
    });
    EXPECT_THAT(executor.compare().variants.at(1).reason, Optional(HasSubstr("in one unit")));
  }
}

TEST(Experiment, ItStopsAtTheTimeLimit) {
  std::mt19937 random(1);
  ScriptedExecutor executor(
      [&](std::size_t, Seconds) { return printed(std::uniform_real_distribution(1.0, 3.0)(random)); });
  EXPECT_EQ(executor.compare({.max_time = Seconds(5)}).verdicts.at(0).result, "inconclusive");
  EXPECT_NEAR(executor.elapsed().count(), 5.1, 0.11);
}

TEST(Experiment, ADecidedVariantStopsRunning) {
  std::mt19937 random(1);
  ScriptedExecutor executor([&](std::size_t variant, Seconds) {
    return printed((variant == 1 ? 200 : 100) + 3 * std::normal_distribution()(random));
  });
  const auto verdicts = executor.compare({}, 3).verdicts;
  EXPECT_LT(verdicts.at(0).runs, 10);
  EXPECT_GT(verdicts.at(1).runs, 30);
}

TEST(Experiment, AFailedRunCostsItsVariantTheVerdictAndTheOthersNothing) {
  ScriptedExecutor executor([](std::size_t variant, Seconds now) {
    return variant == 1 && now > Seconds(1) ? Execution{ExecutionError{"exited with status 3", "no memory"}}
                                            : printed(5);
  });
  const ComparisonResult outcome = executor.compare({.warmup = 0, .runs = 10}, 3);
  EXPECT_EQ(outcome.variants.at(1).status, "error");
  EXPECT_EQ(outcome.variants.at(1).median, std::nullopt);
  EXPECT_EQ(outcome.variants.at(1).stderr_tail, "no memory");
  ASSERT_EQ(outcome.verdicts.size(), 1U);
  EXPECT_EQ(outcome.verdicts.at(0).b, "C");
  EXPECT_EQ(outcome.verdicts.at(0).runs, 10);
}

TEST(Experiment, AFailedBaselineStopsAllButTheCleanups) {
  ScriptedExecutor executor([](std::size_t variant, Seconds) {
    return variant == 0 ? Execution{ExecutionError{"failed"}} : printed(5);
  });
  EXPECT_THAT(executor.compare({}, 3).verdicts, IsEmpty());
  EXPECT_EQ(executor.order.back(), 0U);
  EXPECT_EQ(executor.cleanups, 3);
}

TEST(Experiment, EachTestIsJudgedByItselfAndUnchangedSettingsAreAWarning) {
  ScriptedExecutor executor([](std::size_t variant, Seconds) {
    Execution trial = printed(1);
    trial.figures = {
        {"pp512", "t/s", variant == 0 ? 912.0 : 1594.0, {{"split_mode", variant == 0 ? "layer" : "tensor"}}},
        {"tg128", "t/s", 34.7, {{"split_mode", "layer"}}}};
    if (variant == 1) trial.figures.push_back({"tg64", "t/s", 1});
    return trial;
  });
  const ComparisonResult outcome = executor.compare({.higher_is_better = true});
  ASSERT_EQ(outcome.verdicts.size(), 2U);
  EXPECT_EQ(outcome.verdicts.at(0).result, "better");
  EXPECT_THAT(outcome.verdicts.at(0).warnings, IsEmpty());
  EXPECT_EQ(outcome.verdicts.at(1).result, "same");
  EXPECT_THAT(outcome.verdicts.at(1).warnings, ElementsAre("same-settings"));
  EXPECT_THAT(outcome.findings.at(1).message, Optional(HasSubstr("tg64")));
}

TEST(Experiment, TheContextOfARunBecomesWarnings) {
  ScriptedExecutor executor([](std::size_t variant, Seconds) {
    Execution trial = took(2);
    trial.throttled = variant == 1;
    trial.usage.other_processes = 1;
    return trial;
  });
  EXPECT_THAT(executor.compare().verdicts.at(0).warnings,
              testing::UnorderedElementsAre("throttled", "shared", "too-short"));
}

}  // namespace
}  // namespace fullwarp::compare
