#pragma once

#include <cstdint>
#include <optional>

// What a user can ask of the planner.
namespace fullwarp::jobs {

enum class Policy : std::uint8_t { automatic, serial, timeslice, mps, kernel };

/// Whether the planner chooses the order and which jobs run together, instead of starting all that fit.
[[nodiscard]] constexpr bool is_planned(Policy policy) {
  return policy == Policy::automatic || policy == Policy::kernel;
}

struct Limits {
  std::optional<int> sm_percent{};
  bool low_priority = false;
  /// Steering keeps multiprocessors free for the job.
  bool latency = false;

  friend bool operator==(const Limits&, const Limits&) = default;
};

}  // namespace fullwarp::jobs
