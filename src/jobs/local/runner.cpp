#include "jobs/local/runner.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/interrupt.hpp"
#include "device/cpu/host.hpp"
#include "fullwarp/core/error.hpp"
#include "jobs/local/debrief.hpp"
#include "jobs/local/explanation.hpp"
#include "jobs/local/mig_advice.hpp"
#include "jobs/plan/admission.hpp"
#include "jobs/plan/planner.hpp"
#include "jobs/plan/simulation.hpp"

namespace fullwarp::jobs {
namespace {

constexpr Seconds kTick(0.25);
// MPS takes no new client until those that a fault reached have gone, which they do at their next call.
constexpr double kFaultPauseSeconds = 60;

bool host_memory_is_short() {
  const cpu::Host host;
  constexpr std::size_t kReserve = 256 * kMiB;
  return host.available_memory().value_or(SIZE_MAX) < kReserve;
}

}  // namespace

Runner::Runner(Workload& workload, ProfileCache& cache, Journal& journal, Reporter& reporter,
               RunOptions options)
    : workload_(workload),
      cache_(cache),
      journal_(journal),
      reporter_(reporter),
      options_(std::move(options)),
      origin_s_(monotonic_seconds()),
      sharing_(workload, reporter),
      launcher_(workload, options_.launch, journal.folder(), reporter),
      ledger_(workload, journal, reporter, options_.label, options_.is_dry),
      watch_(workload, sharing_, reporter),
      seating_(workload, cache, reporter),
      idle_states_(sharing_.states()),
      summary_{.policy = name_of(workload.policy()), .run = options_.label} {
  if (const auto& parts = workload.batch().partitions) summary_.partitions = name_of(*parts);
  warn_of_devices_outside(workload, reporter);
  if (options_.resume) {
    for (const std::size_t job : ledger_.resume(options_.retry_failed)) adopt(job);
  } else if (options_.can_be_resumed) {
    ledger_.start_anew();
  }
  if (options_.source != nullptr) ledger_.draw_from(*options_.source, origin_s_);
}

void Runner::adopt(std::size_t job) {
  const records::Placement& placement = ledger_.entry(job).record.placement;
  Attempt attempt{.folder = ledger_.attempt_folder(job),
                  .place = workload_.places_of(job).front(),
                  .limits = {placement.sm_percent, placement.low_priority == true, placement.latency == true},
                  .is_adopted = true,
                  .is_under_mps = ledger_.entry(job).record.under_mps == true,
                  .start_s = origin_s_,
                  .was_shared = true};
  bool is_found = false;
  for (std::size_t place = 0; place < workload_.places().size() && !is_found; ++place) {
    is_found = workload_.device_at(place).uuid == ledger_.entry(job).device_uuid &&
               workload_.places()[place].partition == placement.partition;
    if (is_found) attempt.place = place;
  }
  if (!is_found && !is_over(attempt.folder))
    workload_.jobs()[job].refuse(
        "is still running on a device or partition that this run lacks. Resume with the same devices and "
        "partitions");
  if (const auto report = read_report(attempt.folder); report && is_alive(attempt.folder)) {
    attempt.start_s = report->start_s;
    const std::optional<double> solo_s = workload_.solo_s(job, workload_.device_at(attempt.place));
    if (solo_s) attempt.progress = std::clamp((origin_s_ - report->start_s) / *solo_s, 0.0, 0.9);
  }
  // What it holds is not foreign.
  idle_states_[workload_.places()[attempt.place].device].foreign_bytes = 0;
  watch_.attempts().emplace(job, std::move(attempt));
}

std::optional<std::size_t> Runner::reservation(std::size_t job, const Attempt& attempt) const {
  const std::optional<std::size_t> expected = workload_.memory_bytes(job);
  return expected ? std::max(expected, attempt.held_bytes(workload_.device_at(attempt.place))) : std::nullopt;
}

Runner::Situation Runner::situation(const std::vector<std::size_t>& waiting) const {
  Situation now;
  for (const auto& [job, attempt] : watch_.attempts()) now.jobs.push_back(job);
  now.jobs.insert(now.jobs.end(), waiting.begin(), waiting.end());
  now.problem = workload_.problem(now.jobs, sharing_.states());
  now.problem.is_steered = summary_.steered;
  const double now_s = monotonic_seconds();
  for (std::size_t index = 0; index < now.jobs.size(); ++index) {
    Task& task = now.problem.tasks[index];
    task.needs_device_alone = ledger_.runs_alone(now.jobs[index]);
    if (index >= watch_.attempts().size()) continue;
    const Attempt& attempt = watch_.attempts().at(now.jobs[index]);
    task.running = Running{attempt.place, attempt.progress_at(now_s)};
    task.after.clear();
    task.limits = attempt.limits;
    task.memory_bytes = reservation(now.jobs[index], attempt);
    const std::size_t device = workload_.places()[attempt.place].device;
    DeviceState& state = now.problem.devices[device];
    // Of the memory in use, what our jobs account for is not foreign; but they may not have taken theirs yet.
    state.foreign_bytes -= std::min(state.foreign_bytes, task.memory_bytes.value_or(SIZE_MAX));
    state.foreign_bytes = std::max(state.foreign_bytes, idle_states_[device].foreign_bytes);
    if (attempt.fault && now_s - attempt.fault_s < kFaultPauseSeconds) state.is_paused = true;
  }
  return now;
}

Plan Runner::timed_plan(const Problem& problem) {
  const double before_s = monotonic_seconds();
  Plan plan = make_plan(problem);
  summary_.planning_s = summary_.planning_s.value_or(0) + monotonic_seconds() - before_s;
  return plan;
}

void Runner::settle_steering(const Problem& problem, const Plan& first) {
  summary_.steered = first.is_steered;
  if (!workload_.topology().has_gpu()) return;
  if (!first.is_steered && workload_.policy() == Policy::kernel)
    reporter_.warn("steering", "no kernel is steered, since that needs MPS");
  if (problem.tasks.size() < 2 || !has_latency_task(problem)) return;
  if (!first.is_steered && !options_.label) {
    reporter_.warn("steering", "`priority = \"latency\"` keeps no room for its job in this run",
                   "It needs MPS, the policy auto or kernel, and no partitions");
  }
  const auto is_capped = [](const Task& task) { return task.limits.sm_percent && !task.limits.latency; };
  if (first.is_steered && std::ranges::any_of(problem.tasks, is_capped))
    reporter_.warn(
        "steering",
        "a job with `sm_percent` is not moved, so only its cap keeps it from the latency job's room");
}

records::Batch Runner::dry_run() {
  const Situation now = situation({ledger_.backlog().waiting().begin(), ledger_.backlog().waiting().end()});
  const Plan plan = timed_plan(now.problem);
  settle_steering(now.problem, plan);
  for (records::PlannedJob& record : explain(plan, now.problem, now.jobs, workload_)) {
    record.placement.run = options_.label;
    reporter_.recorder().add(record);
  }
  if (const auto advice = advise_on_mig(workload_, now.problem, plan)) reporter_.note(*advice);
  if (plan.is_prediction) summary_.predicted_s = plan.makespan_s;
  return summary_;
}

records::Batch Runner::run() {
  try {
    play();
  } catch (const Error& error) {
    if (!options_.can_be_resumed) {
      for (const auto& [job, attempt] : watch_.attempts()) cancel_job(attempt.folder);
      for (auto& [job, attempt] : watch_.attempts()) {
        if (attempt.monitor) attempt.monitor->wait();
      }
      watch_.attempts().clear();
    }
    if (watch_.attempts().empty()) throw;
    sharing_.leave_to_jobs();
    throw Error(fmt::format("{}. {} jobs go on running; --resume picks the batch up", error.what(),
                            watch_.attempts().size()));
  }
  ledger_.add_counts(summary_);
  (ledger_.has_resumed_jobs() ? summary_.remainder_s : summary_.makespan_s) = monotonic_seconds() - origin_s_;
  cache_.flush();
  return summary_;
}

void Runner::play() {
  for (const auto& [job, attempt] : watch_.attempts()) {
    if (attempt.is_under_mps && is_alive(attempt.folder))
      sharing_.prepare(workload_.places()[attempt.place].device, journal_.folder(), options_.launch.fullwarp);
  }
  tick();
  const std::set<std::size_t>& waiting = ledger_.backlog().waiting();
  const Situation whole =
      situation(options_.source != nullptr ? ledger_.horizon() : std::vector(waiting.begin(), waiting.end()));
  const Plan first = timed_plan(whole.problem);
  settle_steering(whole.problem, first);
  if (first.is_prediction) summary_.predicted_s = first.makespan_s;
  if (const auto advice = advise_on_mig(workload_, whole.problem, first)) reporter_.note(*advice);
  // The first plan is followed as it is, so that it is what the prediction was made for.
  bool has_changed = !follow(whole, first);

  double next_tick_s = 0;
  while (!ledger_.is_done() && interrupting_signal() == 0) {
    if (has_changed) start_what_may();
    has_changed = wait_for_ends(Seconds(std::max(0.0, next_tick_s - monotonic_seconds())));
    if (monotonic_seconds() < next_tick_s) continue;
    next_tick_s = monotonic_seconds() + kTick.count();
    has_changed |= tick();
  }
  for (const auto& [job, attempt] : watch_.attempts()) cancel_job(attempt.folder);
  while (!watch_.attempts().empty()) {
    if (!wait_for_ends(kTick)) tick();
  }
  ledger_.cancel_waiting();
}

bool Runner::follow(const Situation& now, const Plan& plan) {
  const double now_s = monotonic_seconds();
  std::vector<std::size_t> starters;
  for (std::size_t index = 0; index < now.jobs.size(); ++index) {
    const Step& step = plan.steps[index];
    if (const std::optional<Running>& running = now.problem.tasks[index].running) {
      Attempt& attempt = watch_.attempts().at(now.jobs[index]);
      attempt.progress = running->progress;
      attempt.planned_at_s = now_s;
      attempt.planned_end_s = plan.is_prediction ? now_s + step.end_s : 0;
    } else if (step.place && step.start_s == 0 && now.problem.tasks[index].after.empty()) {
      if (!sharing_.prepare(workload_.places()[*step.place].device, journal_.folder(),
                            options_.launch.fullwarp))
        return false;
      starters.push_back(index);
    }
  }
  if (starters.empty() && watch_.attempts().empty() && !now.jobs.empty())
    reporter_.warn("memory", "the jobs that are left wait for GPU memory that other processes hold");
  // The driver makes contexts one at a time, so a latency job gets the first, or else the one that will end
  // last.
  if (is_planned(workload_.policy()))
    std::ranges::stable_sort(starters, std::greater(), [&](std::size_t index) {
      return std::pair(plan.steps[index].limits.latency, plan.steps[index].end_s);
    });
  const bool has_all = std::ranges::all_of(starters, [&](std::size_t index) {
    const Step& step = plan.steps[index];
    if (interrupting_signal() != 0 || !ledger_.claim(now.jobs[index])) return false;
    start(now.jobs[index], step.place.value_or(0), step.limits, plan.is_prediction ? now_s + step.end_s : 0);
    return true;
  });
  seating_.tell_time_left(now.jobs, now.problem);
  return has_all;
}

void Runner::start_what_may() {
  for (bool may_be_more = true; may_be_more && interrupting_signal() == 0;) {
    refresh_source();
    const std::vector<std::size_t> horizon = ledger_.horizon();
    if (horizon.empty()) return;
    is_held_by_host_ = !watch_.attempts().empty() && host_memory_is_short();
    if (is_held_by_host_) return;
    const bool is_only_a_part =
        options_.source != nullptr || horizon.size() < ledger_.backlog().waiting().size();
    const std::size_t running = watch_.attempts().size();
    const Situation now = situation(horizon);
    const bool followed = follow(now, timed_plan(now.problem));
    const bool has_free_slot = std::ssize(watch_.attempts()) < workload_.slots().value_or(INT32_MAX);
    // A plan of only a part of the backlog that started several jobs may have run out of jobs, not of room.
    may_be_more = !followed || (is_only_a_part && watch_.attempts().size() > running + 1 && has_free_slot);
  }
}

void Runner::start(std::size_t job, std::size_t place, const Limits& limits, double planned_end_s) {
  const Device& device = workload_.device_at(place);
  const std::size_t index = workload_.places()[place].device;
  Attempt attempt{.folder = ledger_.attempt_folder(job),
                  .place = place,
                  .limits = limits,
                  .planned_at_s = monotonic_seconds(),
                  .planned_end_s = planned_end_s};
  watch_.mark_shared(attempt);
  if (!attempt.was_shared) idle_states_[index].foreign_bytes = used_bytes(device).value_or(0);
  // A fault from before its start is not this job's to suffer.
  watch_.look_for_faults();

  // In exclusive mode, nothing runs beside the daemon's server.
  const MpsDaemon* daemon =
      ledger_.avoids_mps(job) && !device.is_exclusive ? nullptr : sharing_.daemon(index);
  const records::Text earlier_log = ledger_.entry(job).record.log;
  const std::string log = earlier_log ? *earlier_log : launcher_.log_of(job);
  ledger_.begin_attempt(job, device.uuid,
                        {.placement = placement_of(job, place, limits, workload_),
                         .log = log.empty() ? records::Text() : log,
                         .under_mps = daemon != nullptr,
                         .resumed = false});
  if (summary_.steered == true && daemon != nullptr) attempt.steering = seating_.seat(job, place, limits);
  launcher_.start(job, log, daemon, attempt);
  ledger_.entry(job).record.placement = placement_of(job, place, attempt.limits, workload_);
  watch_.attempts().emplace(job, std::move(attempt));
  reporter_.listeners().on_event(fmt::format("{}: started on {}", workload_.jobs()[job].name, device.name));
}

bool Runner::wait_for_ends(Seconds limit) {
  const std::vector<std::size_t> ended = watch_.collect(launcher_.wait(limit));
  for (const std::size_t job : ended) finish(job);
  return !ended.empty();
}

bool Runner::refresh_source() {
  if (options_.source == nullptr) return false;
  options_.source->refresh();
  const std::vector<std::size_t> before = std::exchange(last_offer_, ledger_.horizon());
  return before != last_offer_;
}

bool Runner::tick() {
  const bool has_new_offer = refresh_source();
  const bool has_changed = watch_.observe() || has_new_offer;
  for (std::size_t device = 0; device < workload_.topology().host(); ++device) {
    std::size_t& foreign = idle_states_[device].foreign_bytes;
    // Other processes may have given memory back; while our jobs run, only the total can show that.
    if (foreign > kDriversOwnBytes)
      foreign = std::min(foreign, used_bytes(workload_.topology().devices[device]).value_or(0));
  }
  const std::vector<std::size_t> ended = watch_.ended_unannounced();
  for (const std::size_t job : ended) finish(job);
  seating_.renew(ledger_.ended() + 1 < workload_.jobs().size());
  cache_.flush();
  reporter_.listeners().on_tick(
      {watch_.live_rows(), ledger_.ended(), workload_.jobs().size(), monotonic_seconds() - origin_s_});
  return has_changed || is_held_by_host_ || !ended.empty() || watch_.attempts().empty();
}

void Runner::finish(std::size_t job) {
  seating_.vacate(job);
  watch_.look_for_faults();
  Attempt attempt = std::move(watch_.attempts().extract(job).mapped());
  const bool is_on_gpu = workload_.device_at(attempt.place).is_gpu();
  if (is_on_gpu) {
    attempt.observe({}, std::nullopt);
    check_memory_use(job, attempt, workload_);
  }
  const std::optional<MonitorReport> report = read_report(attempt.folder);

  records::Job& record = ledger_.entry(job).record;
  confirm_placement(workload_.jobs()[job], attempt, workload_, reporter_, record);
  if (report && report->end_s) {
    record.exit_code = report->exit_code;
    record.wall_s = *report->end_s - report->start_s;
    if (*report->end_s >= origin_s_ && *report->end_s <= monotonic_seconds()) {
      record.placement.start_s = std::max(0.0, report->start_s - origin_s_);
      record.placement.end_s = *report->end_s - origin_s_;
    }
    const bool is_asked_for = options_.launch.tracing != Tracing::where_unknown;
    if (!attempt.is_adopted && (attempt.is_traced || !is_on_gpu || is_asked_for)) {
      const records::Profile profile = take_profile(job, attempt, *report, workload_, options_.timeline);
      if (is_on_gpu || is_asked_for) reporter_.recorder().add(profile);
    }
  }
  if (!attempt.steering.empty()) record_steering(job, attempt, workload_, cache_, options_.label, reporter_);
  ledger_.end_attempt(job, judge_attempt(attempt, report));
  std::error_code ignored;
  std::filesystem::remove_all(attempt.folder, ignored);
}

}  // namespace fullwarp::jobs
