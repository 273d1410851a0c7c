#include "measure/stopwatch.hpp"

#include <algorithm>
#include <chrono>
#include <ctime>
#include <thread>
#include <utility>

#include "base/allocation.hpp"
#include "base/interrupt.hpp"
#include "device/cpu/host.hpp"
#include "device/cpu/memory.hpp"
#include "device/cpu/parallel.hpp"
#include "device/gpu/build_info.hpp"
#include "measure/gpu_stopwatch.hpp"

namespace fullwarp::measure {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

/// Every core reads its share of a block larger than the caches.
class CacheFlusher {
 public:
  void flush() const {
    constexpr std::size_t kLine = 64;
    cpu::parallel_for(
        static_cast<std::int64_t>(block_.bytes() / kMiB), cpu::usable_cores(), [&](std::int64_t part, int) {
          const volatile char* first = block_.data<char>() + static_cast<std::size_t>(part) * kMiB;
          for (std::size_t offset = 0; offset < kMiB; offset += kLine) static_cast<void>(first[offset]);
        });
  }

 private:
  Allocation block_{cpu::host_allocator(),
                    std::max(64 * kMiB, 2 * cpu::Host().last_level_cache().value_or(128 * kMiB))};
};

class CpuStopwatch final : public Stopwatch {
 public:
  CpuStopwatch(Workload workload, Cache cache) : workload_(std::move(workload)) {
    if (cache == Cache::cold) flusher_.emplace();
  }

  [[nodiscard]] Pacing pacing() const override { return {.interval = 20ms, .lead_in = 30ms}; }
  [[nodiscard]] std::string method() const override { return "clock"; }

  /// Thread pools spin for a while after their turn. The next workload's threads would wake to find every
  /// core taken, and Linux would stack them on a few, where they stay for the whole interval.
  void wait_for_quiet() override {
    constexpr auto kStep = 5ms;
    constexpr int kMostSteps = 60;
    for (int step = 0, quiet_steps = 0; step < kMostSteps && quiet_steps < 2; ++step) {
      const std::clock_t before = std::clock();
      std::this_thread::sleep_for(kStep);
      const Seconds spent(static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC);
      quiet_steps = spent < kStep / 5 ? quiet_steps + 1 : 0;
    }
  }

  void run_untimed(int calls) override {
    workload_.select();
    for (int i = 0; i < calls; ++i) workload_.call();
  }

  Interval device_time(int calls) override {
    workload_.select();
    const auto start = Clock::now();
    Seconds flushing{};
    for (int i = 0; i < calls; ++i) {
      stop_if_interrupted();
      if (flusher_) {
        const auto before = Clock::now();
        flusher_->flush();
        flushing += Clock::now() - before;
      }
      workload_.call();
    }
    const Seconds wall = Clock::now() - start;
    return {(wall - flushing) / calls, wall};
  }

  std::optional<Interval> call_time(int /*calls*/) override { return std::nullopt; }

 private:
  Workload workload_;
  std::optional<CacheFlusher> flusher_;
};

}  // namespace

std::unique_ptr<Stopwatch> make_stopwatch(Workload workload, [[maybe_unused]] Device device,
                                          [[maybe_unused]] Stream stream, Cache cache) {
  if constexpr (gpu::kBuiltWithCuda) {
    if (device.is_cuda()) return make_gpu_stopwatch(std::move(workload), device, stream, cache);
  }
  return std::make_unique<CpuStopwatch>(std::move(workload), cache);
}

Workload capturable(std::function<void()> call, [[maybe_unused]] Device device,
                    [[maybe_unused]] Stream stream) {
  Workload workload{std::move(call)};
  if constexpr (gpu::kBuiltWithCuda) {
    if (device.is_cuda()) workload.capture = capture_on(stream, workload.call);
  }
  return workload;
}

}  // namespace fullwarp::measure
