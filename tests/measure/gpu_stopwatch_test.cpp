#include "measure/gpu_stopwatch.hpp"

#include <thread>

#include "device/gpu/memory.hpp"
#include "measure/active_device.hpp"
#include "measure/environment.hpp"
#include "measure/records.hpp"
#include "measure/timer.hpp"
#include "measure/timing.hpp"
#include "support/expect.hpp"
#include "support/gpu.hpp"
#include "tensor/owned_tensor.hpp"

namespace fullwarp::measure {
namespace {

class GpuTimer : public ::testing::Test {
 protected:
  void SetUp() override {
    FULLWARP_NEEDS_GPU();
    active_ = std::make_unique<ActiveDevice>(Device::cuda());
    block_ = OwnedTensor(DType::fp32, {1024}, Device::cuda());
  }

  [[nodiscard]] const ActiveDevice& active() const { return *active_; }
  void queue_work() const { gpu::fill_async(block_.view().data, 0, block_.bytes(), active().stream()); }

  [[nodiscard]] records::Timing time(const Workload& workload, Cache cache = Cache::warm) const {
    const Protocol protocol{.warmup = 1, .repeats = 4, .intervals = 5, .cache = cache};
    return std::get<records::Timing>(
        time_in_turns({&workload, 1}, Device::cuda(), active().stream(), protocol).front());
  }

 private:
  std::unique_ptr<ActiveDevice> active_;
  OwnedTensor block_;
};

TEST_F(GpuTimer, WhatTheHostSpendsCountsInCallTimeAlone) {
  const auto slow_launch = [&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    queue_work();
  };
  for (const auto& [workload, cache, method] :
       {std::tuple(Workload{slow_launch}, Cache::warm, "gated"),
        std::tuple(Workload{slow_launch}, Cache::cold, "gated"),
        std::tuple(capturable(slow_launch, Device::cuda(), active().stream()), Cache::warm, "graph")}) {
    const records::Timing timing = time(workload, cache);
    EXPECT_EQ(timing.timer, method);
    EXPECT_LT(timing.median_ms, 2.5);
    EXPECT_GT(timing.call_ms, 2.5);
  }
}

TEST_F(GpuTimer, WorkThatSynchronisesDoesNotHangAndIsFlagged) {
  const records::Timing timing = time({[&] {
    queue_work();
    active().synchronize();
  }});
  EXPECT_EQ(timing.timer, "events");
  EXPECT_THAT(timing.warnings, ::testing::Contains("launch-included"));
}

TEST_F(GpuTimer, ACallThatQueuesNothingIsToldApart) {
  EXPECT_TRUE(uses_stream({[&] { queue_work(); }}, active().stream()));
  EXPECT_FALSE(uses_stream({[] {}}, active().stream()));
  const auto slow_host = [] { std::this_thread::sleep_for(std::chrono::milliseconds(100)); };
  EXPECT_FALSE(uses_stream({slow_host}, active().stream()));
  EXPECT_TRUE(uses_stream({[&] {
                            slow_host();
                            queue_work();
                          }},
                          active().stream()));
}

TEST_F(GpuTimer, AFigureCarriesItsContext) {
  const records::Environment environment = describe_environment(Device::cuda(), 0, "");
  if (!environment.driver) GTEST_SKIP() << "NVML is not available";
  const records::Timing timing = time({[&] { queue_work(); }});
  EXPECT_GT(timing.sm_clock_mhz, 100);
  EXPECT_GT(timing.temperature_c, 0);
  EXPECT_EQ(environment.gpu, describe_gpus().at(0).name);
}

}  // namespace
}  // namespace fullwarp::measure
