#pragma once

#include <cstdint>

#include "jobs/agent/kernel_table.hpp"

namespace fullwarp::jobs::agent {

/// Timing a kernel costs the job over a microsecond, so this says which launches are timed. It does no
/// locking.
class LaunchSampler {
 public:
  enum class Purpose : std::uint8_t {
    /// The job's profile: while launches come very fast, most are only counted.
    totals,
    /// Only a profile for each kernel that has none.
    first_launches,
  };

  explicit LaunchSampler(Purpose purpose) : purpose_(purpose) {}

  /// `kernel` is null for a launch that cannot be counted by its kernel.
  [[nodiscard]] bool times(const LaunchedKernel* kernel, std::int64_t now_ns);
  /// How often a kernel is timed before its mean is trusted.
  [[nodiscard]] std::int64_t least_launches() const;

 private:
  [[nodiscard]] bool times_for_totals(bool must, std::int64_t now_ns);

  Purpose purpose_;
  /// Of the run of timed launches that is going on; none is if `left_` is 0.
  std::int64_t left_ = 0, since_ns_ = 0;
  std::int64_t pause_end_ns_ = 0;
};

}  // namespace fullwarp::jobs::agent
