#include "measure/timer.hpp"

#include <algorithm>
#include <random>
#include <utility>

#include "support/expect.hpp"

namespace fullwarp::measure {
namespace {

using ::testing::Contains;

/// A made-up device, with a clock that only its workloads advance.
struct World {
  double now = 0;
  std::string turns;
  std::function<Reading()> read = [] { return Reading{}; };
};

class ScriptedStopwatch final : public Stopwatch {
 public:
  static constexpr double kLaunchSeconds = 20e-6;

  /// `seconds_at(now)` is the time of one call.
  ScriptedStopwatch(World& world, std::function<double(double)> seconds_at, char name = 'a')
      : world_(world), seconds_at_(std::move(seconds_at)), name_(name) {}

  [[nodiscard]] Pacing pacing() const override { return {Seconds(0.004), Seconds(0)}; }
  [[nodiscard]] std::string method() const override { return "script"; }
  [[nodiscard]] int untimed_calls() const { return untimed_calls_; }
  [[nodiscard]] int timed_calls() const { return timed_calls_; }

  void run_untimed(int calls) override {
    untimed_calls_ += calls;
    spend(calls, 0);
  }

  Interval device_time(int calls) override {
    timed_calls_ += calls;
    world_.turns += name_;
    return spend(calls, 0);
  }

  std::optional<Interval> call_time(int calls) override { return spend(calls, kLaunchSeconds); }

 private:
  Interval spend(int calls, double launch) {
    const double each = seconds_at_(world_.now) + launch;
    world_.now += each * calls;
    return {Seconds(each), Seconds(each * calls)};
  }

  World& world_;
  std::function<double(double)> seconds_at_;
  char name_;
  int untimed_calls_ = 0;
  int timed_calls_ = 0;
};

records::Timing time_one(World& world, std::function<double(double)> seconds_at,
                         const Protocol& protocol = {}) {
  ScriptedStopwatch stopwatch(world, std::move(seconds_at));
  return std::get<records::Timing>(
      time_in_turns(std::vector<Stopwatch*>{&stopwatch}, world.read, protocol).front());
}

double median_ms(const records::Timing& timing) { return timing.median_ms.value_or(-1); }

std::function<double(double)> noisy(double seconds, double deviation) {
  return [=, random = std::mt19937(1)](double) mutable {
    return seconds * std::lognormal_distribution<double>(0, deviation)(random);
  };
}

TEST(Timer, ReportsDeviceTimeAndCallTimeApart) {
  World world;
  const records::Timing timing = time_one(world, [](double) { return 10e-6; });
  EXPECT_DOUBLE_EQ(median_ms(timing), 0.010);
  EXPECT_DOUBLE_EQ(timing.call_ms.value_or(0), 0.030);
  EXPECT_EQ(timing.repeats, 400);
  EXPECT_LE(timing.intervals, 26);
  EXPECT_THAT(timing.warnings, IsEmpty());
}

TEST(Timer, WarmsUpUntilTheFigureSettles) {
  World world;
  const records::Timing timing =
      time_one(world, [](double now) { return 1e-3 * (1 + std::max(0.0, 0.4 - now)); });
  EXPECT_DOUBLE_EQ(timing.max_ms.value_or(0), 1);
  EXPECT_THAT(timing.warnings, IsEmpty());
}

TEST(Timer, AFigureThatNeverSettlesSaysSo) {
  World world;
  EXPECT_THAT(time_one(world, [](double now) { return 1e-3 * (1 + now / 4); }).warnings,
              Contains("unsettled"));
}

TEST(Timer, SamplesANoisyFigureUntilItIsPrecise) {
  World world;
  const records::Timing timing = time_one(world, noisy(1e-3, 0.02));
  EXPECT_GT(timing.intervals, 30);
  EXPECT_LE(timing.median_high_ms.value_or(1) - timing.median_low_ms.value_or(0), 0.01 * median_ms(timing));
  EXPECT_NEAR(median_ms(timing), 1, 0.01);
}

TEST(Timer, GivesUpOnPrecisionAtTheTimeLimitAndSaysSo) {
  World world;
  EXPECT_THAT(time_one(world, noisy(1e-3, 0.5), {.max_time = Seconds(0.2)}).warnings, Contains("imprecise"));
  EXPECT_LT(world.now, 0.6);
}

TEST(Timer, ACallOfSecondsIsMadeOnlyAFewTimes) {
  World world;
  EXPECT_EQ(time_one(world, [](double) { return 10.0; }).intervals, 3);
  EXPECT_LT(world.now, 51);
}

TEST(Timer, AFixedProtocolIsObeyedToTheCall) {
  World world;
  ScriptedStopwatch a(world, noisy(1e-3, 0.3));
  ScriptedStopwatch b(world, noisy(1e-6, 0));
  const auto outcomes = time_in_turns(std::vector<Stopwatch*>{&a, &b}, world.read,
                                      {.warmup = 10, .repeats = 20, .intervals = 5});
  for (const ScriptedStopwatch* stopwatch : {&a, &b}) {
    EXPECT_EQ(stopwatch->untimed_calls(), 10);
    EXPECT_EQ(stopwatch->timed_calls(), 100);
  }
  const auto& timing = std::get<records::Timing>(outcomes.front());
  EXPECT_EQ(std::tuple(timing.warmup, timing.repeats, timing.intervals), std::tuple(10, 20, 5));
}

TEST(Timer, WhatIsNotFixedIsStillChosen) {
  World world;
  const records::Timing timing = time_one(world, [](double) { return 10e-6; }, {.warmup = 3});
  EXPECT_EQ(std::tuple(timing.warmup, timing.repeats), std::tuple(3, 400));
  EXPECT_GE(timing.intervals, 10);
}

TEST(Timer, TurnsKeepTheRatioTrueWhileTheMachineSlowsDown) {
  World world;
  ScriptedStopwatch a(world, [](double now) { return 1e-4 * (1 + now / 4); }, 'a');
  ScriptedStopwatch b(world, [](double now) { return 2e-4 * (1 + now / 4); }, 'b');
  const auto outcomes = time_in_turns(std::vector<Stopwatch*>{&a, &b}, world.read, {});
  EXPECT_NEAR(
      median_ms(std::get<records::Timing>(outcomes[1])) / median_ms(std::get<records::Timing>(outcomes[0])),
      2, 0.02);
  EXPECT_THAT(world.turns, HasSubstr("abba")) << "the order must vary";
}

TEST(Timer, ThrottledSamplesAreDropped) {
  World world;
  bool throttled = false;
  int readings = 0;
  world.read = [&] {
    const Reading reading{.sm_clock_mhz = throttled ? 900 : 1900, .normal_clock_mhz = 1980};
    throttled = ++readings % 3 == 0;
    return reading;
  };
  const records::Timing timing = time_one(world, [&](double) { return throttled ? 2e-3 : 1e-3; });
  EXPECT_DOUBLE_EQ(timing.max_ms.value_or(0), 1);
  EXPECT_GE(timing.dropped_intervals, 3);
  EXPECT_EQ(timing.sm_clock_mhz, 1900);
  EXPECT_THAT(timing.warnings, IsEmpty());
}

TEST(Timer, AGpuThatIsAlwaysThrottledGetsItsFigureWithAWarning) {
  World world;
  world.read = [] {
    return Reading{.sm_clock_mhz = 600,
                   .normal_clock_mhz = 1590,
                   .throttle_reasons = {{"power-cap"}},
                   .other_processes = 1};
  };
  const records::Timing timing = time_one(world, [](double) { return 1e-3; });
  EXPECT_DOUBLE_EQ(median_ms(timing), 1);
  EXPECT_THAT(timing.warnings, ElementsAre("throttled", "shared"));
  EXPECT_EQ(timing.throttle_reasons, std::vector<std::string>{"power-cap"});
}

}  // namespace
}  // namespace fullwarp::measure
