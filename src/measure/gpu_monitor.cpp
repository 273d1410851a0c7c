#include "measure/gpu_monitor.hpp"

#include <algorithm>
#include <condition_variable>
#include <mutex>

namespace fullwarp::measure {
namespace {

/// An idle card has a low clock too, but no reason for it.
bool is_throttled_under_load(const Reading& reading) {
  return is_throttled(reading) && reading.throttle_reasons && !reading.throttle_reasons->empty();
}

std::size_t rise_of(const CardTrace& trace) {
  return trace.idle_bytes && trace.peak_bytes > trace.idle_bytes
             ? trace.peak_bytes.value_or(0) - *trace.idle_bytes
             : 0;
}

}  // namespace

GpuUse summarise_use(std::span<const CardTrace> traces, Seconds span) {
  // The energy counter moves about ten times a second.
  constexpr Seconds kShortestForEnergy{0.5};
  // A CUDA context takes far more; a desktop's own use wanders by less.
  const auto rose = [](const CardTrace& trace) { return rise_of(trace) >= 32 * kMiB; };
  const bool any_rose = std::ranges::any_of(traces, rose);

  GpuUse use;
  if (!traces.empty()) use.peak_mib = 0;
  if (!traces.empty() && span >= kShortestForEnergy) use.energy_j = 0;
  const auto add = [](std::optional<double>& sum, std::optional<double> part) {
    sum = sum && part ? std::optional(*sum + *part) : std::nullopt;
  };
  std::vector<Reading> readings;
  for (const CardTrace& trace : traces) {
    if (any_rose && !rose(trace)) continue;
    if (trace.processes) use.earlier_processes = use.earlier_processes.value_or(0) + *trace.processes;
    add(use.peak_mib,
        trace.idle_bytes && trace.peak_bytes ? std::optional(to_mib(rise_of(trace))) : std::nullopt);
    add(use.energy_j, trace.mean_power_w ? std::optional(*trace.mean_power_w * span.count()) : std::nullopt);
    const auto held = std::ranges::count_if(trace.readings, is_throttled_under_load);
    use.throttled = use.throttled || (held > 0 && 10 * held >= std::ssize(trace.readings));
    readings.insert(readings.end(), trace.readings.begin(), trace.readings.end());
  }
  records::Timing context;
  describe_context(readings, context);
  use.sm_clock_mhz = context.sm_clock_mhz;
  use.power_w = context.power_w;
  use.temperature_c = context.temperature_c;
  use.throttle_reasons = context.throttle_reasons;
  return use;
}

GpuMonitor::GpuMonitor(std::vector<gpu::nvml::Card> cards,
                       std::span<const std::optional<std::size_t>> idle_bytes)
    : cards_(std::move(cards)) {
  for (std::size_t i = 0; i < cards_.size(); ++i) traces_.push_back({.idle_bytes = idle_bytes[i]});
  start_ = std::chrono::steady_clock::now();
  thread_ = std::jthread([this](const std::stop_token& stop) { poll(stop); });
}

void GpuMonitor::poll(const std::stop_token& stop) {
  using Clock = std::chrono::steady_clock;
  struct Start {
    std::optional<double> normal_clock_mhz, energy_j;
    Clock::time_point time;
  };
  for (std::size_t i = 0; i < cards_.size(); ++i) traces_[i].processes = cards_[i].processes();
  std::vector<Start> starts;
  starts.reserve(cards_.size());
  for (const gpu::nvml::Card& card : cards_)
    starts.push_back({card.max_sm_clock_mhz(), card.energy_j(), Clock::now()});
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any stopped;
  // Reading the counter is slow, and it moves no faster than this.
  constexpr int kPeriodsAnEnergyReading = 4;
  for (int period = 1; !stopped.wait_for(lock, stop, kPeriod, [&] { return stop.stop_requested(); });
       ++period) {
    for (std::size_t i = 0; i < cards_.size() && !stop.stop_requested(); ++i) {
      CardTrace& trace = traces_[i];
      const Start& start = starts[i];
      if (const auto memory = cards_[i].memory())
        trace.peak_bytes = std::max(trace.peak_bytes.value_or(0), memory->used_bytes);
      trace.readings.emplace_back(read_card(cards_[i])).normal_clock_mhz = start.normal_clock_mhz;
      const std::optional<double> energy =
          period % kPeriodsAnEnergyReading == 0 ? cards_[i].energy_j() : std::nullopt;
      if (energy && start.energy_j && energy >= start.energy_j)
        trace.mean_power_w = (*energy - *start.energy_j) / Seconds(Clock::now() - start.time).count();
    }
  }
}

GpuUse GpuMonitor::finish() {
  const Seconds span = std::chrono::steady_clock::now() - start_;
  thread_ = {};
  return summarise_use(traces_, span);
}

}  // namespace fullwarp::measure
