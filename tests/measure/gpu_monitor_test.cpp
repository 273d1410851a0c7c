#include "measure/gpu_monitor.hpp"

#include "support/expect.hpp"

namespace fullwarp::measure {
namespace {

Reading clocked(double mhz, std::vector<std::string> reasons = {}) {
  return {.sm_clock_mhz = mhz, .normal_clock_mhz = 2000, .throttle_reasons = std::move(reasons)};
}

TEST(Watching, OnlyTheCardsThatTheWorkUsedCount) {
  const std::vector<CardTrace> traces{{500 * kMiB, 1500 * kMiB, 300, {clocked(1900)}},
                                      {500 * kMiB, 501 * kMiB, 70, {clocked(300, {"thermal"})}},
                                      {0, 24 * kMiB + 100 * kMiB, 200, {clocked(1900)}}};
  const GpuUse use = summarise_use(traces, Seconds(1));
  EXPECT_EQ(use.peak_mib, 1124);
  EXPECT_EQ(use.energy_j, 500);
  EXPECT_EQ(use.sm_clock_mhz, 1900);
  EXPECT_FALSE(use.throttled);
}

TEST(Watching, WhatWasNotReadIsUnknown) {
  const std::vector<CardTrace> traces{{0, std::nullopt, 5, {}}};
  EXPECT_EQ(summarise_use(traces, Seconds(0.01)).peak_mib, std::nullopt);
  EXPECT_EQ(summarise_use(traces, Seconds(0.01)).energy_j, std::nullopt);
}

TEST(Watching, ALowClockIsThrottlingOnlyWithAReason) {
  const auto throttled = [](const Reading& reading) {
    return summarise_use(std::vector<CardTrace>{{0, 0, 0, {reading}}}, Seconds(1)).throttled;
  };
  EXPECT_FALSE(throttled(clocked(300)));
  EXPECT_FALSE(throttled(clocked(1700, {"power-cap"})));
  EXPECT_TRUE(throttled(clocked(900, {"thermal"})));
}

}  // namespace
}  // namespace fullwarp::measure
