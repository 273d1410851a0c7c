#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "jobs/agent/shared/steering_table.hpp"
#include "jobs/local/reporter.hpp"
#include "jobs/local/workload.hpp"

namespace fullwarp::jobs {

/// The runner's side of steering: a board for each device, and who sits where.
class Seating {
 public:
  Seating(const Workload& workload, ProfileCache& cache, Reporter& reporter)
      : workload_(&workload), cache_(&cache), reporter_(&reporter) {}

  /// Gives the value of `agent::kSteeringVariable`; or, with a warning, nothing.
  [[nodiscard]] std::string seat(std::size_t job, std::size_t place, const Limits& limits);
  void vacate(std::size_t job);

  /// Gives each seated job that has a profile its `ShareRequest::time_left_s`. `jobs` are the problem's
  /// tasks.
  void tell_time_left(std::span<const std::size_t> jobs, const Problem& problem);
  /// What the runner says on the boards holds for a second.
  void renew(bool expects_company);

 private:
  struct Room {
    std::unique_ptr<SteeringTable> board;
    std::vector<bool> taken = std::vector<bool>(SteeringTable::kSlots);
  };

  struct Seat {
    Room* room = nullptr;
    int number = 0;
  };

  const Workload* workload_;
  ProfileCache* cache_;
  Reporter* reporter_;
  /// By device.
  std::map<std::size_t, Room> rooms_;
  /// By job.
  std::map<std::size_t, Seat> seats_;
};

}  // namespace fullwarp::jobs
