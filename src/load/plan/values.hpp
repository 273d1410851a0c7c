#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "load/plan/spec.hpp"

// The values of a load's options, as people type them. Each throws `InvalidInput`.
namespace fullwarp::load {

/// "50", "20k", "600/min", "100/10s"; "10..100" for a ramp; "10,20,50" for a sweep.
void read_rate(std::string_view text, ScheduleOptions& schedule);

/// From 1 to `most`. As in a rate, "10k" is ten thousand.
[[nodiscard]] std::int64_t read_amount(std::string_view text, std::int64_t most);

/// A count of tokens or of elements. It takes no "k", which there may mean 1,024 as well as 1,000.
[[nodiscard]] std::int64_t read_size(std::string_view text);

[[nodiscard]] Seconds read_time(std::string_view text);

/// "1,3,640,640" or "1x3x640x640"
[[nodiscard]] Dims read_dims(std::string_view text);

/// "640x480", the width first, or "640" for a square.
[[nodiscard]] ImageSize read_image_size(std::string_view text);

/// "NAME=VALUE", or "VALUE" with an empty name.
[[nodiscard]] std::pair<std::string, std::string_view> split_name(std::string_view text);

}  // namespace fullwarp::load
