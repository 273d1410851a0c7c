#pragma once

#include <vector>

#include "jobs/plan/interference.hpp"
#include "jobs/plan/problem.hpp"

namespace fullwarp::jobs {

/// The tasks that are running in a simulation, and how far each has come.
class Floor {
 public:
  struct Occupant {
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

  /// The mean use of a place by its occupants.
  struct Load {
    int jobs = 0;
    double compute = 0, copy = 0;
  };

  /// With `in_phases` false, each task is taken at its mean, which is quicker.
  Floor(const Problem& problem, bool in_phases, bool steers, std::size_t& effort);

  void add(Occupant occupant, double progress);
  /// How many more seconds of work its device would do each second with that occupant added.
  [[nodiscard]] double gain_from(const Occupant& newcomer);

  /// Moves on to the next end of a phase, and says how long that took. Tasks that ended go to `ended`.
  [[nodiscard]] double advance(double host_speed, std::vector<Occupant>& ended);

  [[nodiscard]] const Load& load(std::size_t place) const { return loads_[place]; }
  [[nodiscard]] bool empty() const { return count_ == 0; }

 private:
  struct Device {
    std::vector<Occupant> occupants;
    bool speeds_are_stale = false;
    /// The sum of the occupants' speeds at their means, if it is still known.
    std::optional<double> throughput;
  };

  [[nodiscard]] std::span<const Phase> phases_of(const Occupant& occupant) const;
  [[nodiscard]] double speed_of(const Occupant& occupant, double host_speed) const;
  void change_load(const Occupant& occupant, int sign);
  /// Caps `tenants_` as steering would.
  void put_in_lanes(std::size_t device);
  /// Leaves each occupant's speed in `tenants_`, and gives their sum.
  double estimate(std::size_t device, bool at_means);

  const Problem* problem_;
  bool in_phases_, steers_;
  std::size_t* effort_;
  std::vector<Device> devices_;
  std::vector<Load> loads_;
  std::vector<Tenant> tenants_;
  std::size_t count_ = 0;
  double host_weight_ = 0;
};

}  // namespace fullwarp::jobs
