#include "jobs/local/explanation.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "jobs/plan/simulation.hpp"

namespace fullwarp::jobs {
namespace {

std::string in_words(Hold hold) {
  switch (hold) {
    case Hold::nothing: return "";
    case Hold::dependency: return "follows the jobs that it depends on";
    case Hold::turn: return "waits its turn";
    case Hold::cores: return "waits for a core";
    case Hold::host_memory: return "waits for host memory";
    case Hold::memory: return "waits for GPU memory";
    case Hold::unknown_memory: return "waits, since its need of memory or a neighbour's is unknown";
    case Hold::sharing_loses: return "waits, since sharing would gain nothing";
  }
  return "";
}

std::string character_of(const Task& task, const Device& device, std::size_t device_index,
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

void add_choices(const Job& job, const Task& task, const Step& step, bool shields_latency,
                 std::vector<std::string>& reasons) {
  if (job.device || job.partition) reasons.emplace_back("pinned");
  if (step.limits.low_priority && !job.limits.low_priority)
    reasons.emplace_back(shields_latency ? "gives way to the latency job" : "gives way to the critical path");
  if (step.limits.latency) reasons.emplace_back("has multiprocessors kept free for it");
  if (step.place) {
    reasons.push_back(step.start_s == 0 ? "starts at once" : in_words(step.hold));
  } else {
    reasons.emplace_back(task.after.empty() ? "waits for GPU memory that other processes hold"
                                            : in_words(Hold::dependency));
  }
}

}  // namespace

records::Placement placement_of(std::size_t job, std::size_t place, const Limits& limits,
                                const Workload& workload) {
  const Device& device = workload.device_at(place);
  return {.name = workload.jobs()[job].name,
          .command = workload.jobs()[job].command,
          .device = device.name,
          .partition = workload.places()[place].partition,
          .sm_percent = limits.sm_percent,
          .low_priority = limits.low_priority,
          .solo_s = workload.solo_s(job, device),
          .latency = limits.latency};
}

std::vector<records::PlannedJob> explain(const Plan& plan, const Problem& problem,
                                         std::span<const std::size_t> jobs, const Workload& workload) {
  const TaskGraph graph(problem);
  const auto longest =
      static_cast<std::size_t>(std::ranges::max_element(graph.chain_s) - graph.chain_s.begin());
  const bool shields_latency = plan.is_steered && has_latency_task(problem);
  std::vector<records::PlannedJob> planned;
  planned.reserve(jobs.size());
  for (std::size_t index = 0; index < jobs.size(); ++index) {
    const Step& step = plan.steps[index];
    const Task& task = problem.tasks[index];
    const Job& job = workload.jobs()[jobs[index]];
    const std::size_t place = step.place.value_or(task.places.front());
    const Device& device = workload.device_at(place);
    records::PlannedJob& record =
        planned.emplace_back(placement_of(jobs[index], place, step.limits, workload));
    if (task.memory_bytes && device.is_gpu()) record.memory_mib = to_mib(*task.memory_bytes);
    if (plan.is_prediction) {
      record.placement.start_s = step.start_s;
      record.placement.end_s = step.end_s;
    }

    std::vector<std::string> reasons{
        character_of(task, device, workload.places()[place].device, workload.profile(jobs[index], device))};
    if (plan.is_prediction && index == longest && jobs.size() > 1) reasons.emplace_back("the critical path");
    add_choices(job, task, step, shields_latency, reasons);
    std::erase(reasons, "");
    record.placement.reason = join(reasons, "; ");
  }
  return planned;
}

}  // namespace fullwarp::jobs
