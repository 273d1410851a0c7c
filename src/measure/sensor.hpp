#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "device/gpu/nvml.hpp"
#include "fullwarp/core/device.hpp"
#include "measure/timing.hpp"

namespace fullwarp::measure {

/// The state of the device at the end of one interval.
struct Reading {
  std::optional<double> sm_clock_mhz, normal_clock_mhz, memory_clock_mhz, power_w, temperature_c;
  std::optional<std::vector<std::string>> throttle_reasons;
  std::optional<int> other_processes;
  /// Of one core, since the sensor was made.
  std::optional<double> other_cpu_percent;
};

using Sensor = std::function<Reading()>;

/// Its clocks, power, temperature and throttle reasons.
[[nodiscard]] Reading read_card(const gpu::nvml::Card& card);

[[nodiscard]] Sensor make_sensor(Device device);

/// Under 75% of the normal clock, as nvbench has it. A busy GPU sits somewhat below its boost clock at
/// its power cap, and that is its real speed.
[[nodiscard]] bool is_throttled(const Reading& reading);

/// Fills in the context of a figure, and warns if others had the device too.
void describe_context(std::span<const Reading> readings, records::Timing& timing);

}  // namespace fullwarp::measure
