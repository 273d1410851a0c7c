#pragma once

#include <string>
#include <vector>

#include "load/schedule/schedule.hpp"

// docs/load.md has the formats. Each reader throws `InvalidInput`, naming `source` and the line.
namespace fullwarp::load {

[[nodiscard]] std::vector<RateSegment> parse_rates(std::string bytes, const std::string& source);

/// In order, and counted from the first.
[[nodiscard]] std::vector<Nanos> parse_trace(std::string bytes, const std::string& source);

}  // namespace fullwarp::load
