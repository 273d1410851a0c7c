#pragma once

#include <chrono>
#include <cmath>

#include "base/units.hpp"

namespace fullwarp::load {

using Clock = std::chrono::steady_clock;
using Instant = Clock::time_point;
using Nanos = std::chrono::nanoseconds;

/// No schedule or time-out is longer, so that sums of times cannot overflow.
inline constexpr Seconds kLongestTime = std::chrono::days(365);

[[nodiscard]] inline Nanos to_nanos(Seconds time) { return Nanos(std::llround(time.count() * 1e9)); }
[[nodiscard]] inline double to_seconds(Nanos time) { return Seconds(time).count(); }
[[nodiscard]] inline double to_ms(Nanos time) { return Milliseconds(time).count(); }

}  // namespace fullwarp::load
