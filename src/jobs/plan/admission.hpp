#pragma once

#include <vector>

#include "base/units.hpp"
#include "jobs/plan/problem.hpp"

namespace fullwarp::jobs {

/// The driver itself holds up to this much of an idle device.
inline constexpr std::size_t kDriverBytes = kGiB;

/// What running tasks have been promised, and so what else may start. These rules hold under every policy.
class Admission {
 public:
  Admission(const PlanningProblem& problem, double core_load);

  /// `WaitReason::none` if the task may start there now.
  [[nodiscard]] WaitReason check(const PlanningTask& task, std::size_t device) const;
  [[nodiscard]] bool has_free_slot() const;
  [[nodiscard]] double cores_in_use() const { return cores_; }

  void enter(const PlanningTask& task, std::size_t device) { change(task, device, 1); }
  void leave(const PlanningTask& task, std::size_t device) { change(task, device, -1); }

 private:
  struct DeviceUse {
    int jobs = 0, unknown = 0, alone = 0;
    double bytes = 0;
  };

  void change(const PlanningTask& task, std::size_t device, int sign);
  [[nodiscard]] WaitReason check_memory(const PlanningTask& task, std::size_t device) const;

  const PlanningProblem* problem_;
  double core_load_;
  std::vector<DeviceUse> uses_;
  int jobs_ = 0;
  double cores_ = 0, host_bytes_ = 0;
};

}  // namespace fullwarp::jobs
