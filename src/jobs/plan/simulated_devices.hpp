#pragma once

#include <vector>

#include "jobs/plan/interference.hpp"
#include "jobs/plan/problem.hpp"

namespace fullwarp::jobs {

struct SimulatedTask {
  std::size_t task = 0, place = 0;
  const Demand* demand = nullptr;
  double cap = 1;
  bool low_priority = false;
  double host_weight = 0;
  bool is_latency = false;
  /// As in `TaskGraph`.
  double chain_s = 0;
  std::size_t phase = 0;
  /// Of its phase, in seconds of running alone.
  double left_s = 0;
  double speed = 1;
};

/// The mean use of a place by its tasks.
struct PlaceLoad {
  int jobs = 0;
  double compute = 0, copy = 0;
};

/// The tasks that are running in a simulation, and how far each has come.
class SimulatedDevices {
 public:
  /// With `in_phases` false, each task is taken at its mean, which is quicker.
  SimulatedDevices(const PlanningProblem& problem, bool in_phases, bool steers, std::size_t& effort);

  void add(SimulatedTask task, double progress);
  /// How many more seconds of work its device would do each second with that task added.
  [[nodiscard]] double gain_from(const SimulatedTask& added);

  /// Moves on to the next end of a phase, and says how long that took. Tasks that ended go to `ended`.
  [[nodiscard]] double advance(double host_speed, std::vector<SimulatedTask>& ended);

  [[nodiscard]] const PlaceLoad& load(std::size_t place) const { return loads_[place]; }
  [[nodiscard]] bool empty() const { return count_ == 0; }

 private:
  struct DeviceTasks {
    std::vector<SimulatedTask> tasks;
    bool speeds_are_stale = false;
    /// The sum of the tasks' speeds at their means, if it is still known.
    std::optional<double> throughput;
  };

  [[nodiscard]] std::span<const DemandPhase> phases_of(const SimulatedTask& task) const;
  [[nodiscard]] double speed_of(const SimulatedTask& task, double host_speed) const;
  void change_load(const SimulatedTask& task, int sign);
  /// Caps `colocated_` as steering would.
  void apply_steering(std::size_t device);
  /// Leaves each task's speed in `colocated_`, and gives their sum.
  double estimate(std::size_t device, bool at_means);

  const PlanningProblem* problem_;
  bool in_phases_, steers_;
  std::size_t* effort_;
  std::vector<DeviceTasks> devices_;
  std::vector<PlaceLoad> loads_;
  std::vector<ColocatedJob> colocated_;
  std::size_t count_ = 0;
  double host_weight_ = 0;
};

}  // namespace fullwarp::jobs
