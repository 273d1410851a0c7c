#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/record_fields.hpp"

namespace fullwarp::records {

/// The values in `warnings`.
namespace warning {
inline constexpr const char* kUnsettled = "unsettled";
inline constexpr const char* kImprecise = "imprecise";
inline constexpr const char* kThrottled = "throttled";
inline constexpr const char* kShared = "shared";
inline constexpr const char* kLaunchIncluded = "launch-included";
inline constexpr const char* kTimedAlone = "timed-alone";
inline constexpr const char* kClientLimited = "client-limited";
}  // namespace warning

/// A timed figure, with its uncertainty, its protocol and its context.
struct Timing {
  Number median_ms, min_ms, max_ms, median_low_ms, median_high_ms, call_ms;
  Text timer, cache;
  Count warmup, repeats, intervals, dropped_intervals;
  Number sm_clock_mhz, memory_clock_mhz, power_w, temperature_c;
  std::optional<std::vector<std::string>> throttle_reasons;
  Count other_processes;
  Number other_cpu_percent;
  std::vector<std::string> warnings;
  /// Not stored: the time a call in each round of turns, for pairing with another workload's.
  std::vector<double> rounds_s;

  static void fields(auto& self, auto field) {
    field("median_ms", self.median_ms);
    field("min_ms", self.min_ms);
    field("max_ms", self.max_ms);
    field("median_low_ms", self.median_low_ms);
    field("median_high_ms", self.median_high_ms);
    field("call_ms", self.call_ms);
    field("timer", self.timer);
    field("cache", self.cache);
    field("warmup", self.warmup);
    field("repeats_per_interval", self.repeats);
    field("intervals", self.intervals);
    field("dropped_intervals", self.dropped_intervals);
    field("sm_clock_MHz", self.sm_clock_mhz);
    field("memory_clock_MHz", self.memory_clock_mhz);
    field("power_W", self.power_w);
    field("temperature_C", self.temperature_c);
    field("throttle_reasons", self.throttle_reasons);
    field("other_processes", self.other_processes);
    field("other_cpu_percent", self.other_cpu_percent);
    field("warnings", self.warnings);
  }
};

}  // namespace fullwarp::records
