#include "jobs/local/mig_advice.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/text.hpp"
#include "jobs/local/placement.hpp"
#include "jobs/plan/planner.hpp"

namespace fullwarp::jobs {
namespace {

/// An instance's size on a card of seven slices, as the A100 and H100 are.
struct InstanceSize {
  int slices;
  int memory_eighths;
  /// For `nvidia-smi mig -cgi`.
  int profile_id;
};

constexpr int kCardSlices = 7;
constexpr InstanceSize k7g{7, 8, 0}, k4g{4, 4, 5}, k3g{3, 4, 9}, k2g{2, 2, 14}, k1g{1, 1, 19};

int memory_eighths_of(int slices) {
  for (const InstanceSize& size : {k7g, k4g, k3g, k2g, k1g}) {
    if (size.slices == slices) return size.memory_eighths;
  }
  return slices;
}

/// The problem with the card's instances left unused, and those of `layout` added.
std::optional<PlanningProblem> with_layout(PlanningProblem problem, const ResourceModel& resources,
                                           std::size_t sample, const std::vector<InstanceSize>& layout) {
  const std::vector<Device>& devices = resources.topology().devices;
  const Device& like = devices[sample];
  const std::size_t eighth = like.memory_bytes / static_cast<std::size_t>(memory_eighths_of(like.slices));
  const std::size_t first_new = problem.places.size();
  for (const InstanceSize& size : layout) {
    problem.places.push_back(
        {problem.devices.size(), std::nullopt, like.multiprocessors / like.slices * size.slices});
    DeviceState state = problem.devices[sample];
    state.memory_bytes = eighth * static_cast<std::size_t>(size.memory_eighths);
    state.most_jobs = state.most_jobs * size.slices / like.slices + 1;
    problem.devices.push_back(state);
  }
  for (PlanningTask& task : problem.tasks) {
    if (!resources.device_at(task.places.front()).is_gpu()) continue;
    const auto demand = task.demands[problem.places[task.places.back()].device];
    task.demands.resize(problem.devices.size(), demand);
    std::erase_if(task.places,
                  [&](std::size_t place) { return resources.device_at(place).card == like.card; });
    for (std::size_t place = first_new; place < problem.places.size(); ++place) {
      if (task.memory_bytes <= problem.devices[problem.places[place].device].memory_bytes)
        task.places.push_back(place);
    }
    if (task.places.empty()) return std::nullopt;
  }
  return problem;
}

}  // namespace

std::optional<records::Finding> advise_on_mig(const ResourceModel& resources, const PlanningProblem& problem,
                                              const JobPlan& plan) {
  // Each layout costs a whole plan, before the batch's first job starts.
  constexpr std::size_t kMostTasks = 200;
  constexpr double kWorthTheTrouble = 0.85;
  // Another layout would do away with the instance that such a job names.
  const bool has_pins = std::ranges::any_of(resources.queue().entries(), [](const QueueEntry& entry) {
    const Job& job = entry.job;
    return (job.device || own_device_variable(job)) && !keeps_to_host(job);
  });
  if (!plan.is_prediction || problem.policy != Policy::automatic || problem.tasks.size() > kMostTasks ||
      has_pins || resources.partitions())
    return std::nullopt;

  const Topology& topology = resources.topology();
  const auto instances_on = [](int card, const std::vector<Device>& devices) {
    return std::ranges::count_if(
        devices, [&](const Device& device) { return device.is_instance() && device.card == card; });
  };
  std::map<int, std::size_t> sample_of_card;
  for (std::size_t index = 0; index < topology.host(); ++index) {
    const Device& device = topology.devices[index];
    // Instances that the batch may not use are someone else's.
    if (device.card_slices == kCardSlices && device.slices > 0 &&
        instances_on(device.card, topology.devices) == instances_on(device.card, topology.installed))
      sample_of_card[device.card] = index;
  }

  std::optional<records::Finding> advice;
  double best_s = kWorthTheTrouble * plan.makespan_s;
  for (const auto& [card, sample] : sample_of_card) {
    for (const auto& layout : std::vector<std::vector<InstanceSize>>{
             {k7g}, {k4g, k3g}, {k3g, k2g, k2g}, std::vector(kCardSlices, k1g)}) {
      const std::optional<PlanningProblem> changed = with_layout(problem, resources, sample, layout);
      const JobPlan other = changed ? make_plan(*changed) : JobPlan();
      if (!other.is_prediction || other.makespan_s >= best_s) continue;
      best_s = other.makespan_s;
      std::vector<std::string> names;
      std::vector<std::string> ids;
      for (const InstanceSize& size : layout) {
        names.push_back(fmt::format("{}g", size.slices));
        ids.push_back(std::to_string(size.profile_id));
      }
      advice = records::Finding{
          .id = "mig-layout",
          .status = records::status::kWarn,
          .message = fmt::format("with GPU {} divided as {}, the batch is predicted to take {}, not {}", card,
                                 join(names, " + "), format_duration(Seconds(best_s)),
                                 format_duration(Seconds(plan.makespan_s))),
          .remedy = fmt::format(
              "Once it is idle: sudo nvidia-smi mig -i {0} -dci && sudo nvidia-smi mig -i {0} -dgi && "
              "sudo nvidia-smi mig -i {0} -cgi {1} -C",
              card, join(ids, ","))};
    }
  }
  return advice;
}

}  // namespace fullwarp::jobs
