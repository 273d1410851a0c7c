#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "base/units.hpp"
#include "device/gpu/nvml.hpp"
#include "measure/sensor.hpp"

namespace fullwarp::measure {

/// What one card did while someone else's work ran.
struct CardTrace {
  std::optional<std::size_t> idle_bytes, peak_bytes;
  /// By the energy counter, from its first reading to its last.
  std::optional<double> mean_power_w;
  std::vector<Reading> readings;
  /// At the start, before new work can have made a context.
  std::optional<int> processes{};
};

struct GpuUse {
  /// Above what was in use when the cards were idle, summed over them.
  std::optional<double> peak_mib;
  std::optional<double> energy_j;
  /// The median reading.
  std::optional<double> sm_clock_mhz, power_w, temperature_c;
  std::optional<std::vector<std::string>> throttle_reasons;
  /// For a tenth of the time or more, something held a clock under 75% of its most.
  bool throttled = false;
  std::optional<int> earlier_processes;
};

/// Only the cards whose memory use rose count; if none did, all do.
[[nodiscard]] GpuUse summarise_use(std::span<const CardTrace> traces, Seconds span);

/// Reads cards from a thread of its own, for as long as it lives. Some readings take milliseconds, which
/// the caller thus does not wait for.
class GpuMonitor {
 public:
  /// NVML refreshes little more often, and each reading costs the driver some time.
  static constexpr std::chrono::milliseconds kPeriod{50};

  /// `idle_bytes` has each card's memory use from before the work.
  GpuMonitor(std::vector<gpu::nvml::Card> cards, std::span<const std::optional<std::size_t>> idle_bytes);

  [[nodiscard]] GpuUse finish();

 private:
  void poll(const std::stop_token& stop);

  std::vector<gpu::nvml::Card> cards_;
  std::vector<CardTrace> traces_;
  std::chrono::steady_clock::time_point start_;
  std::jthread thread_;
};

}  // namespace fullwarp::measure
