#include "measure/sensor.hpp"

#include <algorithm>
#include <chrono>
#include <ctime>

#include "device/cpu/host.hpp"
#include "device/gpu/device.hpp"
#include "measure/statistics.hpp"

namespace fullwarp::measure {
namespace {

using Clock = std::chrono::steady_clock;

Sensor gpu_sensor(const gpu::Properties& device) {
  return [card = gpu::nvml::Card(device.pci_bus_id), normal_clock = device.clock_mhz] {
    Reading reading = read_card(card);
    reading.normal_clock_mhz = normal_clock;
    // Process ids do not match inside a container, so we count. A list without even us in it means that
    // the driver hides them.
    if (const int processes = card.processes().value_or(0); processes > 0)
      reading.other_processes = processes - 1;
    return reading;
  };
}

std::optional<Seconds> others_cpu_time() {
  const std::optional<Seconds> busy = cpu::Host().busy_time();
  if (!busy) return std::nullopt;
  return *busy - Seconds(static_cast<double>(std::clock()) / CLOCKS_PER_SEC);
}

Sensor cpu_sensor() {
  return [start = Clock::now(), at_start = others_cpu_time()] {
    // The kernel counts in ticks of 10 ms a core, which would swamp a shorter span.
    constexpr Seconds kShortestSpan{0.25};
    const Seconds span = Clock::now() - start;
    const std::optional<Seconds> now = others_cpu_time();
    Reading reading;
    if (now && at_start && span >= kShortestSpan)
      reading.other_cpu_percent = std::max(0.0, 100 * (*now - *at_start) / span);
    return reading;
  };
}

std::optional<double> median_of(std::span<const Reading> readings, std::optional<double> Reading::* field) {
  std::vector<double> known;
  for (const Reading& reading : readings) {
    if (const std::optional<double>& value = reading.*field) known.push_back(*value);
  }
  return known.empty() ? std::nullopt : std::optional(median(known));
}

}  // namespace

Reading read_card(const gpu::nvml::Card& card) {
  return {.sm_clock_mhz = card.sm_clock_mhz(),
          .memory_clock_mhz = card.memory_clock_mhz(),
          .power_w = card.power_w(),
          .temperature_c = card.temperature_c(),
          .throttle_reasons = card.throttle_reasons()};
}

Sensor make_sensor(Device device) {
  return device.is_cuda() ? gpu_sensor(gpu::properties(device.index)) : cpu_sensor();
}

bool is_throttled(const Reading& reading) {
  constexpr double kLowestNormalShare = 0.75;
  return reading.sm_clock_mhz && reading.normal_clock_mhz &&
         *reading.sm_clock_mhz < kLowestNormalShare * *reading.normal_clock_mhz;
}

void describe_context(std::span<const Reading> readings, records::Timing& timing) {
  constexpr double kBusyNeighbourPercent = 50;
  timing.sm_clock_mhz = median_of(readings, &Reading::sm_clock_mhz);
  timing.memory_clock_mhz = median_of(readings, &Reading::memory_clock_mhz);
  timing.power_w = median_of(readings, &Reading::power_w);
  timing.temperature_c = median_of(readings, &Reading::temperature_c);
  for (const Reading& reading : readings) {
    if (reading.other_cpu_percent) timing.other_cpu_percent = reading.other_cpu_percent;
    if (reading.other_processes > timing.other_processes) timing.other_processes = reading.other_processes;
    if (!reading.throttle_reasons) continue;
    auto& reasons = timing.throttle_reasons ? *timing.throttle_reasons : timing.throttle_reasons.emplace();
    for (const std::string& reason : *reading.throttle_reasons) {
      if (std::ranges::find(reasons, reason) == reasons.end()) reasons.push_back(reason);
    }
  }
  if (timing.other_processes > 0 || timing.other_cpu_percent > kBusyNeighbourPercent) {
    timing.warnings.emplace_back(records::warning::kShared);
  }
}

}  // namespace fullwarp::measure
