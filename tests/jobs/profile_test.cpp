#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "jobs/agent/shared/trace_builder.hpp"
#include "jobs/made_up.hpp"
#include "jobs/profile/trace_summary.hpp"

namespace fullwarp::jobs {
namespace {

Slice total_of(const Trace& trace) {
  Slice total;
  for (const Slice& slice : trace.slices) total.add(slice);
  return total;
}

// The values of NVIDIA's occupancy calculator for compute capability 9.0.
TEST(Occupancy, IsBoundByThreadsBlocksRegistersOrSharedMemory) {
  EXPECT_EQ(resident_blocks({1, 1024, 32, 0}, kH100), 2);
  EXPECT_EQ(resident_blocks({1, 16, 16, 0}, kH100), 32);
  EXPECT_EQ(resident_blocks({1, 128, 168, 0}, kH100), 3);
  EXPECT_EQ(resident_blocks({1, 256, 33, 0}, kH100), 6);
  EXPECT_EQ(resident_blocks({1, 128, 32, 49152}, kH100), 4);
  EXPECT_DOUBLE_EQ(waves({132, 1024, 32, 0}, kH100), 0.5);
}

TEST(TraceBuilder, WorkThatOverlapsCountsOnce) {
  TraceBuilder builder(kH100, 0);
  const std::uint32_t half = builder.kernel_number("half", {132, 1024, 32, 0});
  std::vector<TraceEvent> events{
      {3000, 7000, half}, {1000, 5000, half}, {6000, 9000, TraceEvent::kCopy}, {20000, 21000, half}};
  builder.add(events);
  const Slice total = total_of(builder.trace());
  EXPECT_NEAR(total.kernel_s, 7e-6, 1e-12);
  EXPECT_NEAR(total.copy_s, 3e-6, 1e-12);
  EXPECT_NEAR(total.busy_s, 9e-6, 1e-12);
  EXPECT_NEAR(total.sm_s, 4.5e-6, 1e-12);
  EXPECT_NEAR(builder.trace().kernels[0].total_s, 9e-6, 1e-12);
}

TEST(TraceBuilder, AnUntimedLaunchLastsAsLongAsItsKernelsTimedOnes) {
  TraceBuilder builder(kH100, 0);
  const std::uint32_t kernel = builder.kernel_number("k", {1, 32, 32, 0});
  std::vector<TraceEvent> events{{0, 2000, kernel}, {5000, 9000, kernel}};
  builder.add(events);
  builder.add_untimed(kernel, 998, 10'000, 9'000'000);
  EXPECT_EQ(builder.trace().kernels[0].launches, 1000);
  EXPECT_EQ(builder.trace().untimed_launches, 998);
  EXPECT_NEAR(total_of(builder.trace()).kernel_s, 3e-3, 1e-9);
}

RC_GTEST_PROP(TraceBuilder, StaysSmallAndLosesNoTimeHoweverLongTheJob, ()) {
  TraceBuilder builder(kH100, 0);
  const std::uint32_t kernel = builder.kernel_number("k", {4096, 256, 32, 0});
  const auto any_span = rc::gen::map(rc::gen::resize(100, rc::gen::inRange(0, 44)),
                                     [](int bits) { return std::int64_t{1} << bits; });
  std::int64_t now_ns = 0;
  double busy_s = 0;
  for (int launch = 0; launch < 30; ++launch) {
    const std::int64_t start_ns = now_ns + *any_span;
    now_ns = start_ns + *any_span;
    busy_s += static_cast<double>(now_ns - start_ns) * 1e-9;
    std::vector<TraceEvent> events{{start_ns, now_ns, kernel}};
    builder.add(events);
  }
  RC_ASSERT(builder.trace().slices.size() <= 256U);
  const TraceSummary summary =
      summarize(std::vector{ProcessTrace{1, builder.trace()}}, 0, static_cast<double>(now_ns) * 1.1e-9);
  RC_ASSERT(std::abs(summary.total.kernel_s - busy_s) <= 1e-6 * busy_s);
  RC_ASSERT(std::abs(summary.total.launches - 30) < 1e-6);
}

TEST(TraceSummary, TwoBusyProcessesAreNoBusierThanTheClock) {
  const Trace busy{
      .origin_s = 10, .slice_s = 1, .slices = {{.kernel_s = 1, .busy_s = 1, .sm_s = 1, .launches = 5}}};
  records::Profile record;
  describe_gpu_use(summarize(std::vector<ProcessTrace>{{1, busy}, {2, busy}}, 10, 11.5), record);
  EXPECT_NEAR(record.kernel_s.value_or(0), 1, 1e-9);
  EXPECT_NEAR(record.host_s.value_or(0), 0.5, 1e-9);
  EXPECT_EQ(record.kernels, 10);
  EXPECT_EQ(record.bound, "kernels");
}

TEST(Observation, MemoryAddsUpOnlyOverProcessesThatLiveTogether) {
  const Observation seen{{{.start_s = 0, .end_s = 2, .peak_bytes = 100},
                          {.start_s = 1, .end_s = 3, .peak_bytes = 20},
                          {.start_s = 4, .end_s = 5, .peak_bytes = 110}}};
  EXPECT_EQ(seen.peak_bytes(), 120);
  EXPECT_EQ(seen.peak_bytes(7), 134);
  EXPECT_EQ(Observation{{agent::ProcessStatus{}}}.peak_bytes(), std::nullopt);
}

TEST(Demand, KeepsUnlikePhasesApartAndMergesLikeOnes) {
  std::vector<Slice> slices(20);
  slices.insert(slices.end(), 40, launches_of(90, 1 << 16, 256, 1000));
  slices.insert(slices.end(), 40, copies_of(90, 1000));
  const Demand demand = make_demand(slices, 10, 132);
  ASSERT_EQ(demand.phases.size(), 4);
  EXPECT_NEAR(demand.phases[0].seconds + demand.phases[1].seconds, 2, 1e-9);
  EXPECT_TRUE(demand.phases[1].is_setup);
  EXPECT_NEAR(demand.phases[2].rate.kernel_s, 0.9, 1e-9);
  EXPECT_NEAR(demand.phases[3].rate.copy_s, 0.9, 1e-9);
}

}  // namespace
}  // namespace fullwarp::jobs
