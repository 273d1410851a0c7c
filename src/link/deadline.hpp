#pragma once

#include <algorithm>
#include <chrono>

#include "fullwarp/link/error.hpp"

namespace fullwarp::link {

using Clock = std::chrono::steady_clock;
using Deadline = Clock::time_point;

[[nodiscard]] inline Deadline deadline_after(Timeout timeout) {
  // Anything longer would overflow the clock.
  if (!timeout || *timeout > std::chrono::years(100)) return Deadline::max();
  return Clock::now() + std::max(*timeout, std::chrono::nanoseconds::zero());
}

}  // namespace fullwarp::link
