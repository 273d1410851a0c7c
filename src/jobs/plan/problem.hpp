#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "jobs/plan/demand.hpp"

// The planner's input and output: plain data, with no name, file or clock.
namespace fullwarp::jobs {

enum class Policy : std::uint8_t { automatic, serial, timeslice, mps, kernel };

/// The planner chooses order and company, and does not just start all that fits.
[[nodiscard]] constexpr bool is_planned(Policy policy) {
  return policy == Policy::automatic || policy == Policy::kernel;
}

/// A GPU, a MIG instance, or the host for jobs that use neither.
struct DeviceState {
  bool is_gpu = true;
  std::size_t memory_bytes = 0;
  /// What processes outside the batch hold.
  std::size_t foreign_bytes = 0;
  bool has_mps = false;
  int most_jobs = 1;
  /// It takes no job until those that it has are gone.
  bool is_paused = false;
};

/// Where a job can go: a device, or one partition of it.
struct Place {
  std::size_t device = 0;
  /// Counted from 0.
  std::optional<int> partition{};
  /// 0 if unknown.
  int multiprocessors = 0;
};

struct Limits {
  std::optional<int> sm_percent{};
  bool low_priority = false;
  /// Steering keeps room for it.
  bool latency = false;

  friend bool operator==(const Limits&, const Limits&) = default;
};

struct Running {
  std::size_t place = 0;
  /// From 0 to 1.
  double progress = 0;
};

/// A job that has not ended.
struct Task {
  /// One for each device, or none if it has never been profiled.
  std::vector<std::shared_ptr<const Demand>> demands{};
  /// Of the GPU's. Empty if unknown.
  std::optional<std::size_t> memory_bytes{};
  std::size_t host_bytes = 0;
  double cores = 1;
  /// The tasks that must end first.
  std::vector<std::size_t> after{};
  /// Where it may go, in ascending order.
  std::vector<std::size_t> places{};
  /// The user's, or those that it runs under.
  Limits limits{};
  bool needs_device_alone = false;
  std::optional<Running> running{};
};

struct Problem {
  std::vector<DeviceState> devices;
  std::vector<Place> places;
  std::vector<Task> tasks;
  Policy policy = Policy::automatic;
  /// The most jobs at once. Given, it takes the place of the count of cores as a limit.
  std::optional<int> slots{};
  double cores = 1;
  std::size_t host_bytes = 0;
  /// Whether kernels are steered, once a batch has started. Until then the planner says.
  std::optional<bool> is_steered{};
};

/// What last kept a task from starting.
enum class Hold : std::uint8_t {
  nothing,
  dependency,
  turn,
  cores,
  host_memory,
  memory,
  unknown_memory,
  sharing_loses,
};

struct Step {
  /// Empty if it cannot start until something outside the batch changes.
  std::optional<std::size_t> place{};
  double start_s = 0, end_s = 0;
  Limits limits{};
  Hold hold = Hold::nothing;
};

struct Plan {
  /// One for each task.
  std::vector<Step> steps;
  double makespan_s = 0;
  /// Every task has a profile and a place. Otherwise the times only give an order.
  bool is_prediction = false;
  bool is_steered = false;
};

}  // namespace fullwarp::jobs
