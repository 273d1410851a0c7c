#pragma once

#include <string>
#include <string_view>

#include "fullwarp/core/device.hpp"

namespace fullwarp {

/// "cpu" or "cuda:0"
[[nodiscard]] std::string name_of(Device device);

/// Also reads "cuda". It does not ask whether the device exists.
[[nodiscard]] Device parse_device(std::string_view text);

}  // namespace fullwarp
