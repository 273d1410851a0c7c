#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/record_fields.hpp"

namespace fullwarp::records {

/// The values in a verdict's `warnings`, besides those of a timing.
namespace warning {
inline constexpr const char* kDrifting = "drifting";
inline constexpr const char* kTooShort = "too-short";
inline constexpr const char* kOutliers = "outliers";
inline constexpr const char* kBackgroundJobs = "background-jobs";
inline constexpr const char* kWholeProcess = "whole-process";
inline constexpr const char* kSameSettings = "same-settings";
inline constexpr const char* kSameCommand = "same-command";
inline constexpr const char* kSeveralValues = "several-values";
inline constexpr const char* kUnmatched = "unmatched";
inline constexpr const char* kNotInterleaved = "not-interleaved";
inline constexpr const char* kNoFigure = "no-figure";
inline constexpr const char* kDisturbed = "disturbed";
}  // namespace warning

inline constexpr const char* kWallTime = "wall time";

/// What a run of a command cost.
struct Usage {
  Number wall_ms, peak_host_mib, peak_gpu_mib, energy_j, sm_clock_mhz, power_w, temperature_c;
  std::optional<std::vector<std::string>> throttle_reasons;
  Count other_processes;

  static void fields(auto& self, auto field) {
    field("wall_ms", self.wall_ms);
    field("peak_host_MiB", self.peak_host_mib);
    field("peak_gpu_MiB", self.peak_gpu_mib);
    field("energy_J", self.energy_j);
    field("sm_clock_MHz", self.sm_clock_mhz);
    field("power_W", self.power_w);
    field("temperature_C", self.temperature_c);
    field("throttle_reasons", self.throttle_reasons);
    field("other_processes", self.other_processes);
  }
};

/// One figure of one run.
struct Sample {
  static constexpr std::string_view kKind = "sample";

  std::string variant;
  std::int64_t block = 0;
  bool warmup = false;
  std::string metric;
  double value = 0;
  Usage usage;

  /// Only the second block shows that every command of a comparison works.
  [[nodiscard]] bool is_result() const { return !warmup && block > 1; }

  static void fields(auto& self, auto field) {
    field("variant", self.variant);
    field("block", self.block);
    field("warmup", self.warmup);
    field("metric", self.metric);
    field("value", self.value);
    Usage::fields(self.usage, field);
  }
};

/// One metric of one variant, over all its measured runs.
struct Variant {
  static constexpr std::string_view kKind = "variant";

  std::string name;
  Text command;
  std::vector<std::string> environment;
  std::string status;
  Text reason, stderr_tail, metric, unit;
  std::optional<bool> higher_is_better;
  Count warmup_runs, runs;
  Number median, median_low, median_high, min, max;
  Usage usage;

  static void fields(auto& self, auto field) {
    field("name", self.name);
    field("command", self.command);
    field("environment", self.environment);
    field("status", self.status);
    field("reason", self.reason);
    field("stderr_tail", self.stderr_tail);
    field("metric", self.metric);
    field("unit", self.unit);
    field("higher_is_better", self.higher_is_better);
    field("warmup_runs", self.warmup_runs);
    field("runs", self.runs);
    field("median", self.median);
    field("median_low", self.median_low);
    field("median_high", self.median_high);
    field("min", self.min);
    field("max", self.max);
    Usage::fields(self.usage, field);
  }
};

/// B against A.
struct Verdict {
  static constexpr std::string_view kKind = "verdict";

  Text a, b, metric, unit;
  std::optional<bool> higher_is_better;
  std::string result;
  Number ratio, ratio_low, ratio_high, a_median, b_median, margin_percent;
  Count runs;
  std::optional<bool> interleaved;
  std::vector<std::string> warnings, context_differences;

  [[nodiscard]] static bool is_result() { return true; }

  static void fields(auto& self, auto field) {
    field("a", self.a);
    field("b", self.b);
    field("metric", self.metric);
    field("unit", self.unit);
    field("higher_is_better", self.higher_is_better);
    field("result", self.result);
    field("ratio", self.ratio);
    field("ratio_low", self.ratio_low);
    field("ratio_high", self.ratio_high);
    field("a_median", self.a_median);
    field("b_median", self.b_median);
    field("margin_percent", self.margin_percent);
    field("runs", self.runs);
    field("interleaved", self.interleaved);
    field("warnings", self.warnings);
    field("context_differences", self.context_differences);
  }
};

}  // namespace fullwarp::records
