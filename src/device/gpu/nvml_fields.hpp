#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "device/gpu/nvml.hpp"

// What NVML gives by a field's number, and by no function of its own.
namespace fullwarp::gpu::nvml {

/// nvml.h's NVML_FI_DEV_…
enum class Field : std::uint16_t {
  memory_temperature = 82,
  replay_rollovers = 95,
  slowdown_margin = 194,
  reset_required = 226,
  drain_and_reset = 227,
  recovery_action = 230,
  thermal_slowdown_before_580_82 = 251,
  hardware_thermal_slowdown_before_580_82 = 252,
  power_brake_before_580_82 = 253,
  thermal_slowdown = 269,
  hardware_thermal_slowdown = 270,
  power_brake = 271,
};

struct FieldAnswer {
  int status = 0;
  std::optional<double> value{};
};

[[nodiscard]] FieldAnswer read_field(const Card& card, Field field);

/// Each counts nanoseconds.
struct SlowdownFields {
  Field thermal, hardware_thermal, power_brake;
};

/// They came with R575 and were renumbered in 580.82. On other drivers the same numbers mean something else.
[[nodiscard]] std::optional<SlowdownFields> slowdown_fields(const std::string& driver_version);

}  // namespace fullwarp::gpu::nvml
