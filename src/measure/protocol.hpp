#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/units.hpp"
#include "measure/stopwatch.hpp"

namespace fullwarp::measure {

/// How to time. Each count that is set is obeyed exactly; the timer chooses the others.
struct Protocol {
  /// Calls before the first interval.
  std::optional<int> warmup{};
  /// Calls in an interval.
  std::optional<int> repeats{};
  std::optional<int> intervals{};
  Cache cache = Cache::warm;
  /// The most to spend on one workload's samples, and again on its warm-up.
  Seconds max_time{1};
};

[[nodiscard]] std::string name_of(Cache cache);
[[nodiscard]] Cache parse_cache(std::string_view text);

}  // namespace fullwarp::measure
