#include "jobs/plan/admission.hpp"

#include <algorithm>

#include "base/units.hpp"

namespace fullwarp::jobs {
namespace {

// JAX takes three quarters of a GPU as it starts.
constexpr double kFreeShareForUnknown = 0.8;
// With less free memory, a context would leave next to nothing for the job.
constexpr double kLeastFreeBytesForUnknown = 1.0 * kGiB;
// A job's need includes an estimate for its context, which may be too high by this much.
constexpr double kAllowanceBytes = 512.0 * kMiB;

double left_by_others(const DeviceState& state) {
  return static_cast<double>(state.memory_bytes) - static_cast<double>(state.foreign_bytes);
}

}  // namespace

Admission::Admission(const PlanningProblem& problem, double core_load)
    : problem_(&problem), core_load_(core_load), uses_(problem.devices.size()) {}

bool Admission::has_free_slot() const { return !problem_->slots || jobs_ < *problem_->slots; }

WaitReason Admission::check(const PlanningTask& task, std::size_t device) const {
  const DeviceUse& use = uses_[device];
  if (!has_free_slot() || use.jobs >= problem_->devices[device].most_jobs) return WaitReason::job_limit;
  if (problem_->devices[device].is_paused && use.jobs > 0) return WaitReason::job_limit;
  if (use.alone > 0 || (task.needs_device_alone && use.jobs > 0)) return WaitReason::job_limit;
  if (const WaitReason reason = check_memory(task, device); reason != WaitReason::none) return reason;
  if (jobs_ > 0 &&
      host_bytes_ + static_cast<double>(task.host_bytes) > static_cast<double>(problem_->host_bytes))
    return WaitReason::host_memory;
  const bool counts_cores = is_planned(problem_->policy) && !problem_->slots;
  return counts_cores && jobs_ > 0 && cores_ + task.cores > problem_->cores * core_load_ ? WaitReason::cores
                                                                                         : WaitReason::none;
}

WaitReason Admission::check_memory(const PlanningTask& task, std::size_t device) const {
  const DeviceState& state = problem_->devices[device];
  if (!state.is_gpu || task.memory_bytes == 0) return WaitReason::none;
  const DeviceUse& use = uses_[device];
  // Until a job has shown what it needs, all of the device is kept for it.
  if (use.unknown > 0) return WaitReason::unknown_memory;
  const bool is_empty = use.bytes == 0;
  const bool is_idle = is_empty && state.foreign_bytes <= kDriverBytes;
  const double free = left_by_others(state) - use.bytes;
  if (task.memory_bytes)
    return is_idle || static_cast<double>(*task.memory_bytes) <= free + (is_empty ? kAllowanceBytes : 0)
               ? WaitReason::none
               : WaitReason::memory;
  if (is_idle || free >= kFreeShareForUnknown * static_cast<double>(state.memory_bytes))
    return WaitReason::none;
  // Other processes hold much of the device. The job may start only if none of its others has far more free.
  const auto has_no_more = [&](std::size_t place) {
    return kFreeShareForUnknown * left_by_others(problem_->devices[problem_->places[place].device]) <= free;
  };
  return is_empty && free >= kLeastFreeBytesForUnknown && std::ranges::all_of(task.places, has_no_more)
             ? WaitReason::none
             : WaitReason::unknown_memory;
}

void Admission::change(const PlanningTask& task, std::size_t device, int sign) {
  DeviceUse& use = uses_[device];
  use.jobs += sign;
  use.unknown += task.memory_bytes ? 0 : sign;
  use.alone += task.needs_device_alone ? sign : 0;
  use.bytes += sign * static_cast<double>(task.memory_bytes.value_or(0));
  jobs_ += sign;
  cores_ += sign * task.cores;
  host_bytes_ += sign * static_cast<double>(task.host_bytes);
}

}  // namespace fullwarp::jobs
