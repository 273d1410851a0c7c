#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "jobs/agent/shared/steering_table.hpp"
#include "jobs/local/reporter.hpp"
#include "jobs/local/resource_model.hpp"

namespace fullwarp::jobs {

/// The runner's side of steering: a table for each device, and a slot in it for each job.
class SteeringSlots {
 public:
  SteeringSlots(const ResourceModel& resources, ProfileCache& cache, Reporter& reporter)
      : resources_(&resources), cache_(&cache), reporter_(&reporter) {}

  /// Gives the value of `agent::kSteeringVariable`; or, with a warning, nothing.
  [[nodiscard]] std::string assign(JobId job, std::size_t place, const Limits& limits);
  void release(JobId job);

  /// Gives each job that has a slot and a profile its `ShareRequest::time_left_s`. `jobs` are the problem's
  /// tasks.
  void publish_time_left(std::span<const JobId> jobs, const PlanningProblem& problem);
  /// What the runner writes to the tables expires after a second.
  void renew(bool has_other_jobs);

 private:
  struct DeviceTable {
    std::unique_ptr<SteeringTable> table;
    std::vector<bool> taken = std::vector<bool>(SteeringTable::kSlots);
  };

  struct AssignedSlot {
    DeviceTable* device_table = nullptr;
    int number = 0;
  };

  const ResourceModel* resources_;
  ProfileCache* cache_;
  Reporter* reporter_;
  /// By device.
  std::map<std::size_t, DeviceTable> tables_;
  std::map<JobId, AssignedSlot> slots_;
};

}  // namespace fullwarp::jobs
