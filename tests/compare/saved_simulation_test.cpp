// The error rates of `compare --saved` that docs/performance.md gives. The tests print their own.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "attention/results/records.hpp"
#include "compare/fail_if.hpp"
#include "compare/saved.hpp"
#include "measure/timing.hpp"
#include "support/catalog.hpp"
#include "support/expect.hpp"

namespace fullwarp::compare {
namespace {

/// The noises are deviations of the logarithm.
struct SimulatedMachine {
  const char* timer;
  double between_runs, within_run;
  /// The share of figures that other programs slow, by up to ten times.
  double shared = 0;
};

constexpr SimulatedMachine kSimulatedGpu{"graph", 0.02, 0.003};
constexpr SimulatedMachine kSimulatedCpu{"clock", 0.07, 0.03};
constexpr SimulatedMachine kSimulatedBusyCpu{"clock", 0.07, 0.03, 0.7};
constexpr int kPairsOfRuns = 200;

/// It has twenty figures, of which the first is `slowdown` times slower.
std::vector<Run> simulated_run(const SimulatedMachine& machine, double slowdown, std::mt19937& random) {
  std::normal_distribution normal;
  Run run{.source = "run"};
  for (int figure = 0; figure < 20; ++figure) {
    records::Measurement m{.shape = {.queries = figure + 1}, .backend = "flash", .status = "ok"};
    double level = (figure == 0 ? slowdown : 1) * std::exp(machine.between_runs * normal(random));
    if (std::bernoulli_distribution(machine.shared)(random)) {
      level *= std::uniform_real_distribution(1.0, 10.0)(random);
      m.timing.warnings = {records::warning::kShared};
    }
    std::vector<double> samples(std::uniform_int_distribution<std::size_t>(10, 30)(random));
    for (double& sample : samples) sample = level * std::exp(machine.within_run * normal(random));
    const measure::Range interval = measure::median_interval(samples).value_or(measure::Range{});
    m.timing.median_ms = measure::median(samples);
    m.timing.median_low_ms = interval.low;
    m.timing.median_high_ms = interval.high;
    m.timing.intervals = std::ssize(samples);
    m.timing.timer = machine.timer;
    run.records.push_back(Record::of(m));
  }
  return {run};
}

int failed_gates(const SimulatedMachine& machine, double slowdown) {
  int failed = 0;
  for (std::uint32_t seed = 0; seed < kPairsOfRuns; ++seed) {
    std::mt19937 random(seed);
    const std::vector<Run> older = simulated_run(machine, 1, random);
    const ComparisonResult outcome =
        compare_saved(catalog(), older, simulated_run(machine, slowdown, random), 0.02);
    const auto findings = check_fail_if(outcome.verdicts, {"worse"});
    failed += static_cast<int>(!findings.empty() && findings.front().status == "fail");
  }
  fmt::print("{}, {:g}% shared, {:g} times slower: {} of {} gates failed\n", machine.timer,
             100 * machine.shared, slowdown, failed, kPairsOfRuns);
  return failed;
}

TEST(SavedSimulation, AnUnchangedMachinePassesTheGate) {
  for (const SimulatedMachine& machine : {kSimulatedGpu, kSimulatedCpu, kSimulatedBusyCpu})
    EXPECT_LE(failed_gates(machine, 1), 1);
}

TEST(SavedSimulation, OneSlowerFigureAmongTwentyFailsIt) {
  EXPECT_GE(failed_gates(kSimulatedGpu, 1.3), 198);
  EXPECT_GE(failed_gates(kSimulatedCpu, 2), 190);
}

TEST(SavedSimulation, AnIntervalIsInformativeOrAbsent) {
  std::mt19937 random(1);
  const auto between = [&](double low, double high) {
    return std::exp(std::uniform_real_distribution(std::log(low), std::log(high))(random));
  };
  int shown = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    const measure::Verdict verdict =
        measure::judge({std::log(between(0.01, 100)), between(1e-4, 10), between(1, 50)},
                       {.verdicts = static_cast<int>(between(1, 200)),
                        .looked_repeatedly = trial % 2 == 0,
                        .between_runs = between(1, 3)});
    if (!verdict.interval) continue;
    ++shown;
    EXPECT_LE(verdict.interval->low, verdict.ratio);
    EXPECT_GE(verdict.interval->high, verdict.ratio);
    EXPECT_LE(verdict.interval->high, 10 * verdict.interval->low);
  }
  EXPECT_GT(shown, 500);
}

}  // namespace
}  // namespace fullwarp::compare
