#include "jobs/local/explanation.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "jobs/plan/simulation.hpp"

namespace fullwarp::jobs {
namespace {

std::string describe(WaitReason reason) {
  switch (reason) {
    case WaitReason::none: return "";
    case WaitReason::dependency: return "follows the jobs that it depends on";
    case WaitReason::job_limit: return "waits its turn";
    case WaitReason::cores: return "waits for a core";
    case WaitReason::host_memory: return "waits for host memory";
    case WaitReason::memory: return "waits for GPU memory";
    case WaitReason::unknown_memory: return "waits, since its need of memory or a neighbour's is unknown";
    case WaitReason::no_gain_from_sharing: return "waits, since sharing would gain nothing";
  }
  return "";
}

std::string describe_demand(const PlanningTask& task, const Device& device, std::size_t device_index,
                            const Profile* profile) {
  if (task.demands.empty()) return device.is_gpu() ? "no profile yet, so this run makes one" : "";
  if (!device.is_gpu()) return "";
  const Slice& rate = task.demands[device_index]->mean.rate;
  constexpr double kMostly = 0.5;
  constexpr double kManyLaunches = 10'000;
  std::string words = "mostly on the host";
  if (rate.launches > kManyLaunches) words = "many short kernels";
  if (rate.copy_s > kMostly) words = "copy-bound";
  if (rate.sm_s > kMostly) words = "fills the GPU";
  if (profile == nullptr) return words + ", by a profile from another model";
  return profile->alone ? words : words + ", by a profile made while sharing";
}

void add_choices(const Job& job, const PlanningTask& task, const PlannedTask& planned_task,
                 bool shields_latency, std::vector<std::string>& reasons) {
  if (job.device || job.partition) reasons.emplace_back("pinned");
  if (planned_task.limits.low_priority && !job.limits.low_priority)
    reasons.emplace_back(shields_latency ? "gives way to the latency job" : "gives way to the critical path");
  if (planned_task.limits.latency) reasons.emplace_back("has multiprocessors kept free for it");
  if (planned_task.place) {
    reasons.push_back(planned_task.start_s == 0 ? "starts at once" : describe(planned_task.wait_reason));
  } else {
    reasons.emplace_back(task.after.empty() ? "waits for GPU memory that other processes hold"
                                            : describe(WaitReason::dependency));
  }
}

}  // namespace

records::Placement placement_of(JobId job, std::size_t place, const Limits& limits,
                                const ResourceModel& resources) {
  const Device& device = resources.device_at(place);
  return {.name = resources.job(job).name,
          .command = resources.job(job).command,
          .device = device.name,
          .partition = resources.places()[place].partition,
          .sm_percent = limits.sm_percent,
          .low_priority = limits.low_priority,
          .solo_s = resources.solo_s(job, device),
          .latency = limits.latency};
}

std::vector<records::PlannedJob> explain(const JobPlan& plan, const PlanningProblem& problem,
                                         std::span<const JobId> jobs, const ResourceModel& resources) {
  const TaskGraph graph(problem);
  const auto longest =
      static_cast<std::size_t>(std::ranges::max_element(graph.chain_s) - graph.chain_s.begin());
  const bool shields_latency = plan.is_steered && has_latency_task(problem);
  std::vector<records::PlannedJob> planned;
  planned.reserve(jobs.size());
  for (std::size_t index = 0; index < jobs.size(); ++index) {
    const PlannedTask& planned_task = plan.tasks[index];
    const PlanningTask& task = problem.tasks[index];
    const Job& job = resources.job(jobs[index]);
    const std::size_t place = planned_task.place.value_or(task.places.front());
    const Device& device = resources.device_at(place);
    records::PlannedJob& record =
        planned.emplace_back(placement_of(jobs[index], place, planned_task.limits, resources));
    if (task.memory_bytes && device.is_gpu()) record.memory_mib = to_mib(*task.memory_bytes);
    if (plan.is_prediction) {
      record.placement.start_s = planned_task.start_s;
      record.placement.end_s = planned_task.end_s;
    }

    std::vector<std::string> reasons{describe_demand(task, device, resources.places()[place].device,
                                                     resources.profile(jobs[index], device))};
    if (plan.is_prediction && index == longest && jobs.size() > 1) reasons.emplace_back("the critical path");
    add_choices(job, task, planned_task, shields_latency, reasons);
    std::erase(reasons, "");
    record.placement.reason = join(reasons, "; ");
  }
  return planned;
}

}  // namespace fullwarp::jobs
