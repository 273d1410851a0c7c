#include "measure/gpu_stopwatch.hpp"

#include <algorithm>
#include <chrono>
#include <map>
#include <utility>

#include "base/allocation.hpp"
#include "base/interrupt.hpp"
#include "device/gpu/device.hpp"
#include "device/gpu/memory.hpp"
#include "device/gpu/stream.hpp"
#include "device/gpu/stream_gate.hpp"
#include "device/gpu/timing_kernels.hpp"

namespace fullwarp::measure {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

// A stream queues about a thousand launches before the host blocks, and a call may make several.
constexpr int kMostCallsInBatch = 128;
constexpr auto kGateLimit = 250ms;

/// Events time a batch of calls, which is queued while a gate holds the stream shut. A batch is one
/// graph where the workload can be captured; that also closes most of the gaps between kernels.
class GpuStopwatch final : public Stopwatch {
 public:
  GpuStopwatch(Workload workload, Device device, Stream stream, Cache cache)
      : workload_(std::move(workload)), stream_(stream), device_(gpu::properties(device.index)) {
    if (cache == Cache::warm) return;
    batch_calls_ = 1;
    workload_.capture = nullptr;
    eviction_ = Allocation(gpu::direct_allocator(device.index), 2 * device_.l2_bytes);
    gpu::fill_async(eviction_.data(), 0, eviction_.bytes(), stream_);
  }

  [[nodiscard]] Pacing pacing() const override { return {.interval = 4ms, .lead_in = 0ms}; }

  [[nodiscard]] std::string method() const override {
    if (!gated_) return kUngatedMethod;
    return by_graph_ ? "graph" : "gated";
  }

  void run_untimed(int calls) override {
    workload_.select();
    enqueue(calls);
    gpu::synchronize(stream_);
  }

  Interval device_time(int calls) override {
    workload_.select();
    by_graph_ = workload_.capture && calls > 1;
    return in_batches(calls, [&](int batch) { return gated_ ? time_gated(batch) : time_eager(batch); });
  }

  std::optional<Interval> call_time(int calls) override {
    workload_.select();
    if (is_cold()) return in_batches(calls, [&](int batch) { return std::optional(time_eager(batch)); });
    const auto begin = Clock::now();
    const Seconds total = time_eager(calls);
    return Interval{total / calls, Clock::now() - begin};
  }

 private:
  [[nodiscard]] bool is_cold() const { return eviction_.bytes() > 0; }

  void enqueue(int calls) const {
    for (int i = 0; i < calls; ++i) workload_.call();
  }

  /// It reads, since lines left dirty would be written back on the timed call's account.
  void evict() const {
    if (is_cold()) {
      gpu::launch(gpu::read_kernel(), std::int64_t{4} * device_.multiprocessors, stream_, eviction_.data(),
                  eviction_.bytes());
    }
  }

  /// A batch that gives no time is taken again, smaller or without the gate.
  template <class TimeBatch>
  Interval in_batches(int calls, TimeBatch time_batch) {
    const auto begin = Clock::now();
    Seconds total{};
    for (int left = calls; left > 0;) {
      stop_if_interrupted();
      const int batch = std::min(left, batch_calls_);
      if (const std::optional<Seconds> time = time_batch(batch)) {
        total += *time;
        left -= batch;
      }
    }
    return {total / calls, Clock::now() - begin};
  }

  std::optional<Seconds> time_gated(int calls) {
    if (by_graph_ && !graphs_.contains(calls)) graphs_[calls] = workload_.capture(calls);
    evict();
    const bool held = gate_.run_behind(stream_, [&] {
      start_.record(stream_);
      by_graph_ ? graphs_[calls]() : enqueue(calls);
      stop_.record(stream_);
    });
    if (held) {
      lone_failures_ = 0;
      return stop_.time_since(start_);
    }
    // The host blocked. If the queue was full, a smaller batch fits. If even a lone call blocks twice
    // running, and so not by chance, the workload waits for the device, and no gate can hold it.
    batch_calls_ = std::max(1, calls / 8);
    if (calls == 1 && ++lone_failures_ == 2) gated_ = false;
    return std::nullopt;
  }

  Seconds time_eager(int calls) {
    evict();
    gpu::synchronize(stream_);
    start_.record(stream_);
    enqueue(calls);
    stop_.record(stream_);
    return stop_.time_since(start_);
  }

  Workload workload_;
  Stream stream_;
  const gpu::Properties& device_;
  gpu::StreamGate gate_{kGateLimit};
  gpu::Event start_;
  gpu::Event stop_;
  Allocation eviction_;
  std::map<int, std::function<void()>> graphs_;
  int batch_calls_ = kMostCallsInBatch;
  int lone_failures_ = 0;
  bool gated_ = true;
  /// A lone call is long, so a graph would gain it nothing and hold its memory twice.
  bool by_graph_ = false;
};

}  // namespace

std::unique_ptr<Stopwatch> make_gpu_stopwatch(Workload workload, Device device, Stream stream, Cache cache) {
  return std::make_unique<GpuStopwatch>(std::move(workload), device, stream, cache);
}

bool uses_stream(const Workload& workload, Stream stream) {
  // The smallest kernel or copy takes over 1 µs, and two events with nothing between them vary by less.
  constexpr int kCalls = 4;
  constexpr Seconds kNoise = 2us;
  gpu::StreamGate gate(kGateLimit);
  gpu::Event start;
  gpu::Event stop;
  const auto least_time = [&](int calls) -> std::optional<Seconds> {
    Seconds least = Seconds::max();
    for (int attempt = 0; attempt < 2; ++attempt) {
      const bool held = gate.run_behind(stream, [&] {
        start.record(stream);
        for (int i = 0; i < calls; ++i) workload.call();
        stop.record(stream);
      });
      if (!held) return std::nullopt;
      least = std::min(least, stop.time_since(start));
    }
    return least;
  };
  const Seconds idle = least_time(0).value_or(Seconds::zero());
  if (const std::optional<Seconds> busy = least_time(kCalls)) return *busy - idle > kNoise;
  // Slow host code outlasts the gate too, so one call is tried alone.
  if (const std::optional<Seconds> busy = least_time(1)) return *busy - idle > kNoise / 2;
  // It waits for the stream, or is so slow that it will be timed without the gate, host time included.
  return true;
}

decltype(Workload::capture) capture_on(Stream stream, std::function<void()> call) {
  return [stream, call = std::move(call)](int calls) -> std::function<void()> {
    const auto graph = std::make_shared<gpu::Graph>(stream, [&] {
      for (int i = 0; i < calls; ++i) call();
    });
    return [graph, stream] { graph->launch(stream); };
  };
}

}  // namespace fullwarp::measure
