#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "jobs/plan/demand.hpp"

namespace fullwarp::jobs {

/// What is kept of one whole run of a job, on one model of device.
struct Profile {
  std::string model;
  /// No other job of its batch shared the device, so its time is a solo time.
  bool alone = false;
  double cpu_s = 0;
  std::optional<std::int64_t> host_bytes{};
  /// Of the GPU's memory, contexts included.
  std::int64_t held_bytes = 0;
  Demand demand;

  [[nodiscard]] double wall_s() const { return demand.mean.seconds; }

  /// A solo run is preferred to a shared one, and the shorter of two shared ones. But a run that took 25%
  /// more memory always replaces, and one that did not use the GPU never does: it may have found its work
  /// done.
  [[nodiscard]] bool replaces(const Profile& older) const {
    if (held_bytes > older.held_bytes + older.held_bytes / 4) return true;
    if (held_bytes == 0 && older.held_bytes > 0) return false;
    return alone || (!older.alone && wall_s() < older.wall_s());
  }
  [[nodiscard]] bool is_for(const std::string& device_model, int multiprocessors) const {
    return model == device_model && demand.multiprocessors == multiprocessors;
  }
};

}  // namespace fullwarp::jobs
