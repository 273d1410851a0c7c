#include "jobs/local/running_attempts.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "base/text.hpp"
#include "device/gpu/nvml.hpp"
#include "jobs/local/attempt_results.hpp"

namespace fullwarp::jobs {

void RunningAttempts::mark_shared(Attempt& added) {
  for (auto& [job, other] : attempts_) {
    if (&other != &added && device_of(other) == device_of(added)) added.was_shared = other.was_shared = true;
  }
}

std::vector<JobId> RunningAttempts::collect(const std::vector<pid_t>& monitors) {
  std::vector<JobId> ended;
  for (auto& [job, attempt] : attempts_) {
    if (!attempt.monitor || std::ranges::count(monitors, attempt.monitor->pid()) == 0) continue;
    attempt.monitor->wait();
    attempt.monitor.reset();
    ended.push_back(job);
  }
  return ended;
}

std::vector<JobId> RunningAttempts::ended_unannounced() {
  std::vector<JobId> ended;
  for (auto& [job, attempt] : attempts_) {
    if (attempt.monitor && !attempt.monitor->try_wait()) continue;
    attempt.monitor.reset();
    if (is_over(attempt.folder)) ended.push_back(job);
    const std::optional<Seconds> timeout = resources_->job(job).timeout;
    const double overdue_s = timeout ? monotonic_seconds() - attempt.start_s - timeout->count() : 0;
    constexpr double kGraceSeconds = 5;
    if (overdue_s > 0) signal_unmonitored_job(attempt.folder, overdue_s > kGraceSeconds ? SIGKILL : SIGTERM);
  }
  return ended;
}

bool RunningAttempts::observe() {
  look_for_faults();
  bool has_changed = false;
  for (std::size_t index = 0; index < resources_->topology().host(); ++index) {
    const DeviceInfo& device = resources_->topology().devices[index];
    const std::map<int, std::size_t> by_process = gpu::nvml::Card(device.handle).bytes_by_process();
    const std::optional<std::size_t> used = used_bytes(device);
    // Memory that someone gave back may let a job in.
    has_changed |= std::exchange(last_used_bytes_[index], used.value_or(0)) > used.value_or(0);
    for (auto& [job, attempt] : attempts_) {
      if (device_of(attempt) != index) continue;
      attempt.observe(by_process, used);
      has_changed |= update_place_and_memory(job, attempt);
    }
  }
  return has_changed;
}

bool RunningAttempts::update_place_and_memory(JobId job, Attempt& attempt) {
  // The reservation of a job of unknown need, as a multiple of what it has taken so far.
  constexpr double kRoomToGrow = 1.25;
  const std::optional<std::size_t> place = place_chosen_by_job(attempt, *resources_);
  if (place) {
    attempt.place = *place;
    attempt.chose_other_device = true;
    mark_shared(attempt);
  }
  const bool has_just_settled = !resources_->memory_bytes(job) && attempt.has_settled();
  if (has_just_settled) {
    const auto held =
        static_cast<double>(attempt.held_bytes(resources_->device_at(attempt.place)).value_or(0));
    resources_->expect_memory(job, static_cast<std::size_t>(kRoomToGrow * held));
  }
  return place || has_just_settled || attempt.fault;
}

void RunningAttempts::look_for_faults() {
  for (std::size_t device = 0; device < resources_->topology().host(); ++device) {
    MpsDaemon* daemon = sharing_->daemon(device);
    const std::optional<MpsFault> fault = daemon != nullptr ? daemon->new_fault() : std::nullopt;
    if (!fault) continue;
    for (auto& [job, attempt] : attempts_) {
      if (!attempt.is_under_mps || device_of(attempt) != device || (attempt.fault && !fault->faulting_pid))
        continue;
      attempt.fault = fault;
      attempt.fault_s = monotonic_seconds();
    }
  }
}

std::vector<LiveView::Row> RunningAttempts::live_rows() const {
  constexpr double kLongEnoughToMention = 10;
  std::vector<LiveView::Row> rows;
  for (const auto& [job, attempt] : attempts_) {
    const DeviceInfo& device = resources_->device_at(attempt.place);
    LiveView::Row& row = rows.emplace_back(LiveView::Row{resources_->job(job).name, device.name,
                                                         attempt.is_traced ? "profiling" : "running",
                                                         monotonic_seconds() - attempt.start_s});
    if (const auto partition = resources_->places()[attempt.place].partition)
      row.place += fmt::format(", partition {}", *partition);
    if (attempt.limits.sm_percent) row.place += fmt::format(", {}%", *attempt.limits.sm_percent);
    if (attempt.planned_end_s > 0) row.expected_s = attempt.planned_end_s - attempt.start_s;
    row.memory_bytes = attempt.held_bytes(device);
    const std::optional<MonitorReport> report = read_report(attempt.folder);
    if (!report || report->leftovers.empty() || report->end_s) continue;
    row.state = "waits for " + join(report->leftovers, ", ");
    if (row.elapsed_s > kLongEnoughToMention)
      reporter_->warn("stragglers",
                      fmt::format("the command of {} has ended, but its background processes still run",
                                  quote(row.name)));
  }
  return rows;
}

}  // namespace fullwarp::jobs
