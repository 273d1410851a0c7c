#pragma once

#include <span>
#include <string>
#include <vector>

#include "jobs/profile/observation.hpp"
#include "jobs/results/records.hpp"

namespace fullwarp::jobs {

/// The traces of a job's processes, taken together.
struct TraceSummary {
  double wall_s = 0;
  /// They divide `wall_s` evenly.
  std::vector<Slice> slices;
  Slice total;
  /// The longest first.
  std::vector<KernelTotal> kernels;
  std::int64_t copied_bytes = 0, untimed_launches = 0;
};

/// The job ran between those times, on CLOCK_MONOTONIC.
[[nodiscard]] TraceSummary summarize(std::span<const ProcessTrace> traces, double start_s, double end_s);

/// Fills in the record's GPU fields.
void describe_gpu_use(const TraceSummary& summary, records::Profile& record);

/// Demangles a C++ name.
[[nodiscard]] std::string readable_name(const std::string& kernel);

}  // namespace fullwarp::jobs
