#include "verify/baseline/baseline.hpp"

#include "verify/simulated_year.hpp"
#include "verify/two_v100.hpp"

namespace fullwarp::verify {
namespace {

class Past : public TwoV100 {
 protected:
  Past() {
    baseline.add_cards(machine);
    for (const records::Probe& one : machine.probes) baseline.add_probe(one, machine, "then");
  }

  [[nodiscard]] std::vector<std::string> problems() const {
    std::vector<std::string> all;
    for (const Findings& findings : {compare_cards(machine, baseline), compare_probes(machine, baseline)}) {
      for (const records::Finding& one : findings) {
        if (one.remedy) all.push_back(one.id + " " + one.status + ": " + one.message.value_or(""));
      }
    }
    return all;
  }

  void scale(const std::string& name, double factor) {
    probe(name).value = factor * probe(name).value.value_or(0);
  }

  Baseline baseline;
};

TEST_F(Past, ASlowerProbeFailsAndANewDriverIsNamed) {
  scale("memory-bandwidth", 0.97);
  EXPECT_THAT(problems(), ElementsAre());
  scale("memory-bandwidth", 0.9 / 0.97);
  machine.environment.driver = "999.1";
  EXPECT_THAT(problems(), ElementsAre(testing::MatchesRegex(
                              "baseline-memory-bandwidth fail: .*10% slower. The driver .* to 999.1, .*")));
  probe("memory-bandwidth").timing.warnings = {records::warning::kShared};
  EXPECT_THAT(problems(), ElementsAre());
}

TEST_F(Past, CardsAreKnownByTheirUuidsWhenTheirNumbersMove) {
  machine.gpus[0].uuid = baseline.gpus[0].gpu.uuid = "GPU-a";
  machine.gpus[1].uuid = baseline.gpus[1].gpu.uuid = "GPU-b";
  machine.gpus[1].power_limit_w = baseline.gpus[1].gpu.power_limit_w = 100;
  machine.gpus.erase(machine.gpus.begin());
  machine.gpus[0].device = "cuda:0";
  machine.probes.clear();
  EXPECT_THAT(problems(), ElementsAre(StartsWith("baseline-gpu fail")));
  machine.gpus[0].uuid = "GPU-c";
  EXPECT_THAT(problems(),
              ElementsAre(StartsWith("baseline-gpu fail"), StartsWith("baseline-gpu warn: Another card")));
}

TEST_F(Past, AHistoryIsBoundedAndStillShowsASlowDecline) {
  for (int night = 0; night < 2000; ++night) {
    scale("memory-bandwidth", 1 - 5e-5);
    baseline.add_probe(probe("memory-bandwidth"), machine, "later");
  }
  const records::ProbeHistory& history =
      *std::ranges::find(baseline.probes, "memory-bandwidth", &records::ProbeHistory::name);
  EXPECT_EQ(history.points.size(), 400U);
  EXPECT_EQ(judge_history(history, {}).status, "fail");
}

TEST(History, ABusyHostIsNoLossButHalfTheLanesAre) {
  // From a healthy H200 in a shared server.
  records::ProbeHistory history{.name = "device-to-host-pinned",
                                .points = {{.value = 51.5}, {.value = 37.6}, {.value = 39.1}}};
  EXPECT_EQ(judge_history(history, {}).status, "pass");
  history.points = {{.value = 51.5}, {.value = 26}, {.value = 26}};
  EXPECT_EQ(judge_history(history, {}).status, "fail");
}

TEST(History, ALossInItsFirstWeekLasts) {
  records::ProbeHistory history{.name = "matrix-rate",
                                .points = {{.value = 100}, {.value = 100}, {.value = 80}}};
  for (int night = 0; night < 40; ++night) {
    history.points.push_back({.value = 80});
    EXPECT_EQ(judge_history(history, {}).status, "fail") << night;
  }
}

TEST(SimulatedYear, HasAtMostOneFalseAlarmAndShowsATenthLostInTwoNights) {
  for (const double noise : {0.002, 0.01}) {
    const Year year = simulate_year(noise, 1);
    EXPECT_LE(year.false_alarms, 1) << noise;
    EXPECT_EQ(year.found, 9) << noise;
  }
}

}  // namespace
}  // namespace fullwarp::verify
