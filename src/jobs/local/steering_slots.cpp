#include "jobs/local/steering_slots.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/failure.hpp"
#include "base/units.hpp"
#include "jobs/plan/task_graph.hpp"

namespace fullwarp::jobs {

std::string SteeringSlots::assign(JobId job, std::size_t place, const Limits& limits) {
  const Device& device = resources_->device_at(place);
  DeviceTable& device_table = tables_[resources_->places()[place].device];
  const std::optional<Failure> failure = attempt([&] {
    if (!device_table.table)
      device_table.table =
          std::make_unique<SteeringTable>(cache_->kernel_profiles(device.model, device.multiprocessors));
  });
  const auto free = std::ranges::find(device_table.taken, false);
  if (failure || free == device_table.taken.end()) {
    reporter_->warn("steering",
                    fmt::format("jobs on {} are not steered: {}", device.name,
                                failure ? failure->reason : "it has more jobs than can be steered"));
    return "";
  }
  const auto slot = static_cast<int>(free - device_table.taken.begin());
  device_table.taken[slot] = true;
  device_table.table->assign_slot(slot, limits.latency);
  if (limits.latency) device_table.table->mark_alive(slot, monotonic_ns());
  slots_[job] = {&device_table, slot};
  // A capped job has only some of the multiprocessors, which steering does not allow for.
  const bool may_move = !limits.latency && !limits.sm_percent;
  return fmt::format("{};{:d};{};{}", slot, may_move, device.uuid, device_table.table->address());
}

void SteeringSlots::release(JobId job) {
  const auto assigned = slots_.extract(job);
  if (assigned.empty()) return;
  const auto [device_table, slot] = assigned.mapped();
  device_table->table->release_slot(slot);
  device_table->taken[slot] = false;
}

void SteeringSlots::publish_time_left(std::span<const JobId> jobs, const PlanningProblem& problem) {
  if (slots_.empty()) return;
  const TaskGraph graph(problem);
  for (std::size_t task = 0; task < jobs.size(); ++task) {
    const auto assigned = slots_.find(jobs[task]);
    if (assigned == slots_.end() || problem.tasks[task].demands.empty()) continue;
    const auto [device_table, slot] = assigned->second;
    device_table->table->set_time_left(slot, graph.chain_s[task]);
  }
}

void SteeringSlots::renew(bool has_other_jobs) {
  // A latency job keeps its multiprocessors between two of its processes too.
  for (const auto& [job, slot] : slots_) {
    if (resources_->job(job).limits.latency)
      slot.device_table->table->mark_alive(slot.number, monotonic_ns());
  }
  for (const auto& [device, device_table] : tables_) {
    if (device_table.table && has_other_jobs) device_table.table->expect_neighbours(monotonic_ns());
  }
}

}  // namespace fullwarp::jobs
