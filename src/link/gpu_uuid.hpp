#pragma once

#include <array>
#include <string>
#include <string_view>

#include "fullwarp/core/device.hpp"

// Processes number their GPUs differently, so a packet names one by its UUID.
namespace fullwarp::link {

/// Empty for the CPU.
using GpuUuid = std::array<char, 48>;

[[nodiscard]] GpuUuid to_field(const std::string& uuid);
[[nodiscard]] std::string from_field(const GpuUuid& field);

/// Throws `Unsupported`, and names `what` is on that GPU, if this process cannot see it.
[[nodiscard]] Device device_with(const std::string& uuid, std::string_view what);

}  // namespace fullwarp::link
