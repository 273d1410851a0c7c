#include "jobs/local/runner.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/interrupt.hpp"
#include "base/temporary_folder.hpp"
#include "device/cpu/host.hpp"
#include "fullwarp/core/error.hpp"
#include "jobs/local/attempt_results.hpp"
#include "jobs/local/explanation.hpp"
#include "jobs/local/job_lifecycle.hpp"
#include "jobs/local/running_attempts.hpp"
#include "jobs/local/steering_slots.hpp"
#include "jobs/plan/admission.hpp"
#include "jobs/plan/planner.hpp"

namespace fullwarp::jobs {
namespace {

constexpr Seconds kTick(0.25);
// After a fault, MPS takes no new client until the affected ones have exited, as they do at their next call.
constexpr double kFaultPauseSeconds = 60;

// No further job starts while the host has less than this available.
constexpr std::size_t kHostReserveBytes = 256 * kMiB;

/// A plan, with the problem that it solves.
struct CurrentPlan {
  /// The job of each task. The running jobs come first.
  std::vector<JobId> jobs;
  PlanningProblem problem;
  JobPlan plan;
};

/// Runs the jobs of a queue: it plans, starts the jobs that are due, and plans again when a job ends.
class Runner {
 public:
  Runner(ResourceModel& resources, Reporter& reporter, RunOptions options)
      : resources_(resources),
        queue_(resources.queue()),
        reporter_(reporter),
        options_(std::move(options)),
        temporary_folder_(options_.journal == nullptr ? std::make_unique<TemporaryFolder>() : nullptr),
        folder_(temporary_folder_ ? temporary_folder_->path() : options_.journal->folder()),
        origin_s_(monotonic_seconds()),
        sharing_(resources, reporter),
        launcher_(resources, options_.launch, folder_, reporter),
        lifecycle_(queue_, options_, folder_, origin_s_, reporter),
        running_(resources, sharing_, reporter),
        steering_slots_(resources, reporter),
        summary_{.policy = name_of(resources.policy()), .run = options_.label} {
    for (const DeviceInfo& device : resources.topology().devices)
      idle_bytes_.push_back(used_bytes(device).value_or(0));
    if (const auto& parts = resources.partitions()) summary_.partitions = name_of(*parts);
    warn_of_devices_outside(resources, reporter);
    if (options_.resume) {
      lifecycle_.resume();
      for (const JobId job : queue_.running()) adopt(job);
    } else {
      lifecycle_.start_anew();
    }
  }

  [[nodiscard]] records::Batch run() {
    try {
      run_until_done();
    } catch (const Error& error) {
      if (options_.journal == nullptr) {
        for (const auto& [job, attempt] : running_.attempts()) cancel_job(attempt.folder);
        for (auto& [job, attempt] : running_.attempts()) {
          if (attempt.monitor) attempt.monitor->wait();
        }
        running_.attempts().clear();
      }
      if (running_.attempts().empty()) throw;
      sharing_.leave_to_jobs();
      throw Error(fmt::format("{}. {} jobs go on running; --resume picks the batch up", error.what(),
                              running_.attempts().size()));
    }
    queue_.count_outcomes(summary_);
    const bool has_resumed_jobs = std::ranges::any_of(
        queue_.entries(), [](const QueueEntry& entry) { return entry.history.record.resumed == true; });
    (has_resumed_jobs ? summary_.remainder_s : summary_.makespan_s) = monotonic_seconds() - origin_s_;
    resources_.cache().flush();
    return summary_;
  }

  [[nodiscard]] records::Batch dry_run() {
    const CurrentPlan first = first_plan();
    for (records::PlannedJob& record : explain(first.plan, first.problem, first.jobs, resources_)) {
      record.placement.run = options_.label;
      reporter_.recorder().add(record);
    }
    return summary_;
  }

 private:
  [[nodiscard]] std::vector<JobId> all_queued() const {
    return {queue_.queued().begin(), queue_.queued().end()};
  }

  /// The queued jobs that are worth planning now: all of a short queue, or else the most urgent ready ones.
  [[nodiscard]] std::vector<JobId> candidates() const {
    constexpr std::size_t kShortQueue = 200;
    constexpr std::size_t kFromEachGroup = 48;
    if (options_.source != nullptr) return options_.source->offer(kFromEachGroup);
    if (queue_.queued().size() <= kShortQueue) return all_queued();
    std::vector<JobId> jobs = queue_.ready(kFromEachGroup);
    std::ranges::sort(jobs);
    return jobs;
  }

  /// Takes over an attempt that an earlier runner started.
  void adopt(JobId job) {
    const JobHistory& history = queue_.history(job);
    const records::Placement& placement = history.record.placement;
    Attempt attempt{
        .folder = lifecycle_.attempt_folder(job),
        .place = resources_.places_of(job).front(),
        .limits = {placement.sm_percent, placement.low_priority == true, placement.latency == true},
        .is_adopted = true,
        .is_under_mps = history.record.under_mps == true,
        .start_s = origin_s_,
        .was_shared = true};
    std::size_t place = 0;
    while (place < resources_.places().size() &&
           (resources_.device_at(place).uuid != history.device_uuid ||
            resources_.places()[place].partition != placement.partition))
      ++place;
    if (place < resources_.places().size()) {
      attempt.place = place;
    } else if (!is_over(attempt.folder)) {
      resources_.job(job).refuse(
          "is still running on a device or partition that this run lacks. Resume with the same devices and "
          "partitions");
    }
    if (const auto report = read_report(attempt.folder); report && is_alive(attempt.folder)) {
      attempt.start_s = report->start_s;
      const std::optional<double> solo_s = resources_.solo_s(job, resources_.device_at(attempt.place));
      if (solo_s) attempt.progress = std::clamp((origin_s_ - report->start_s) / *solo_s, 0.0, 0.9);
    }
    // The memory that the job holds is not another program's.
    idle_bytes_[resources_.device_index(attempt.place)] = 0;
    running_.attempts().emplace(job, std::move(attempt));
  }

  [[nodiscard]] CurrentPlan plan_for(const std::vector<JobId>& queued) {
    CurrentPlan now;
    for (const auto& [job, attempt] : running_.attempts()) now.jobs.push_back(job);
    now.jobs.insert(now.jobs.end(), queued.begin(), queued.end());
    now.problem = resources_.problem(now.jobs, sharing_.states());
    now.problem.is_steered = summary_.steered;
    const double now_s = monotonic_seconds();
    for (std::size_t index = 0; index < now.jobs.size(); ++index) {
      PlanningTask& task = now.problem.tasks[index];
      task.needs_device_alone = lifecycle_.free_retries(now.jobs[index]).runs_alone;
      if (index >= running_.attempts().size()) continue;
      const Attempt& attempt = running_.attempts().at(now.jobs[index]);
      task.running = RunningTask{attempt.place, attempt.progress_at(now_s)};
      task.after.clear();
      task.limits = attempt.limits;
      if (task.memory_bytes)
        task.memory_bytes =
            std::max(task.memory_bytes, attempt.held_bytes(resources_.device_at(attempt.place)));
      const std::size_t device = resources_.device_index(attempt.place);
      DeviceState& state = now.problem.devices[device];
      // Our jobs' memory is not foreign. They may not have taken it yet, so the idle figure is the least.
      state.foreign_bytes -= std::min(state.foreign_bytes, task.memory_bytes.value_or(SIZE_MAX));
      state.foreign_bytes = std::max(state.foreign_bytes, idle_bytes_[device]);
      if (attempt.fault && now_s - attempt.fault_s < kFaultPauseSeconds) state.is_paused = true;
    }
    const double before_s = monotonic_seconds();
    now.plan = make_plan(now.problem);
    summary_.planning_s = summary_.planning_s.value_or(0) + monotonic_seconds() - before_s;
    return now;
  }

  /// The first plan decides on steering for the whole batch, and gives its predicted time.
  [[nodiscard]] CurrentPlan first_plan() {
    CurrentPlan first = plan_for(options_.source != nullptr ? candidates() : all_queued());
    summary_.steered = first.plan.is_steered;
    if (first.plan.is_prediction) summary_.predicted_s = first.plan.makespan_s;
    if (resources_.topology().has_gpu())
      warn_about_steering(first.plan, first.problem, options_.label.has_value(), reporter_);
    if (const auto advice = advise_on_mig(resources_, first.problem, first.plan)) reporter_.note(*advice);
    return first;
  }

  void run_until_done() {
    for (const auto& [job, attempt] : running_.attempts()) {
      if (attempt.is_under_mps && is_alive(attempt.folder))
        sharing_.prepare(resources_.device_index(attempt.place), folder_, options_.launch.fullwarp);
    }
    tick();
    // The first plan is followed as it is, so that it is what the prediction was made for.
    bool has_changed = !start_due_jobs(first_plan());

    const auto is_done = [&] {
      return options_.source != nullptr ? options_.source->is_done() : queue_.unfinished() == 0;
    };
    double next_tick_s = 0;
    while (!is_done() && interrupting_signal() == 0) {
      if (has_changed) start_ready_jobs();
      has_changed = wait_for_ends(Seconds(std::max(0.0, next_tick_s - monotonic_seconds())));
      if (monotonic_seconds() < next_tick_s) continue;
      next_tick_s = monotonic_seconds() + kTick.count();
      has_changed |= tick();
    }
    for (const auto& [job, attempt] : running_.attempts()) cancel_job(attempt.folder);
    while (!running_.attempts().empty()) {
      if (!wait_for_ends(kTick)) tick();
    }
    lifecycle_.cancel_queued();
  }

  /// Starts the jobs that are due. False if the plan no longer holds, because an MPS daemon failed to start
  /// or another runner took a job.
  bool start_due_jobs(const CurrentPlan& now) {
    const JobPlan& plan = now.plan;
    const double now_s = monotonic_seconds();
    std::vector<std::size_t> due;
    for (std::size_t index = 0; index < now.jobs.size(); ++index) {
      const PlannedTask& planned = plan.tasks[index];
      if (const std::optional<RunningTask>& running = now.problem.tasks[index].running) {
        Attempt& attempt = running_.attempts().at(now.jobs[index]);
        attempt.progress = running->progress;
        attempt.planned_at_s = now_s;
        attempt.planned_end_s = plan.is_prediction ? now_s + planned.end_s : 0;
      } else if (planned.place && planned.start_s == 0 && now.problem.tasks[index].after.empty()) {
        if (!sharing_.prepare(resources_.device_index(*planned.place), folder_, options_.launch.fullwarp))
          return false;
        due.push_back(index);
      }
    }
    if (due.empty() && running_.attempts().empty() && !now.jobs.empty())
      reporter_.warn("memory", "the jobs that are left wait for GPU memory that other processes hold");
    // The driver makes contexts one at a time, so a latency job gets the first, or else the one that will end
    // last.
    if (is_planned(resources_.policy()))
      std::ranges::stable_sort(due, std::greater(), [&](std::size_t index) {
        return std::pair(plan.tasks[index].limits.latency, plan.tasks[index].end_s);
      });
    const bool has_all = std::ranges::all_of(due, [&](std::size_t index) {
      const PlannedTask& planned = plan.tasks[index];
      if (interrupting_signal() != 0) return false;
      if (options_.source != nullptr && !options_.source->claim(now.jobs[index])) return false;
      start(now.jobs[index], planned.place.value_or(0), planned.limits,
            plan.is_prediction ? now_s + planned.end_s : 0);
      return true;
    });
    steering_slots_.publish_time_left(now.jobs, now.problem);
    return has_all;
  }

  void start_ready_jobs() {
    for (bool may_be_more = true; may_be_more && interrupting_signal() == 0;) {
      refresh_source();
      const std::vector<JobId> queued = candidates();
      if (queued.empty()) return;
      waits_for_host_memory_ = !running_.attempts().empty() &&
                               cpu::Host().available_memory().value_or(SIZE_MAX) < kHostReserveBytes;
      if (waits_for_host_memory_) return;
      const bool is_only_a_part = options_.source != nullptr || queued.size() < queue_.queued().size();
      const std::size_t running = running_.attempts().size();
      const bool followed = start_due_jobs(plan_for(queued));
      const bool has_free_slot = std::ssize(running_.attempts()) < resources_.slots().value_or(INT32_MAX);
      // A plan of only a part of the queue that started several jobs may have run out of jobs, not of room.
      may_be_more =
          !followed || (is_only_a_part && running_.attempts().size() > running + 1 && has_free_slot);
    }
  }

  void start(JobId job, std::size_t place, const Limits& limits, double planned_end_s) {
    const DeviceInfo& device = resources_.device_at(place);
    const std::size_t index = resources_.device_index(place);
    Attempt attempt{.folder = lifecycle_.attempt_folder(job),
                    .place = place,
                    .limits = limits,
                    .planned_at_s = monotonic_seconds(),
                    .planned_end_s = planned_end_s};
    running_.mark_shared(attempt);
    if (!attempt.was_shared) idle_bytes_[index] = used_bytes(device).value_or(0);
    // A fault from before its start must not be counted against this job.
    running_.look_for_faults();

    // In exclusive mode, nothing runs beside the daemon's server.
    const MpsDaemon* daemon =
        lifecycle_.free_retries(job).avoids_mps && !device.is_exclusive ? nullptr : sharing_.daemon(index);
    const records::Text earlier_log = queue_.history(job).record.log;
    const std::string log = earlier_log ? *earlier_log : launcher_.log_of(job);
    lifecycle_.begin_attempt(job, device.uuid,
                             {.placement = placement_of(job, place, limits, resources_),
                              .log = log.empty() ? records::Text() : log,
                              .under_mps = daemon != nullptr,
                              .resumed = false});
    if (summary_.steered == true && daemon != nullptr)
      attempt.steering = steering_slots_.assign(job, place, limits);
    launcher_.start(job, log, daemon, attempt);
    queue_.history(job).record.placement = placement_of(job, place, attempt.limits, resources_);
    running_.attempts().emplace(job, std::move(attempt));
    reporter_.listeners().on_event(fmt::format("{}: started on {}", resources_.job(job).name, device.name));
  }

  /// Waits up to `limit` for jobs to end. Like `tick`, it says whether a new plan may start more.
  bool wait_for_ends(Seconds limit) {
    const std::vector<JobId> ended = running_.collect(launcher_.wait(limit));
    for (const JobId job : ended) finish(job);
    return !ended.empty();
  }

  /// Whether the source offers other jobs than it last did.
  bool refresh_source() {
    if (options_.source == nullptr) return false;
    options_.source->refresh();
    const std::vector<JobId> before = std::exchange(last_offer_, candidates());
    return before != last_offer_;
  }

  bool tick() {
    const bool has_new_offer = refresh_source();
    const bool has_changed = running_.observe() || has_new_offer;
    for (std::size_t device = 0; device < resources_.topology().host(); ++device) {
      std::size_t& foreign = idle_bytes_[device];
      // Other processes may have given memory back; while our jobs run, only the total can show that.
      if (foreign > kDriverBytes)
        foreign = std::min(foreign, used_bytes(resources_.topology().devices[device]).value_or(0));
    }
    const std::vector<JobId> ended = running_.ended_unannounced();
    for (const JobId job : ended) finish(job);
    steering_slots_.renew(queue_.unfinished() > 1);
    resources_.cache().flush();
    reporter_.listeners().on_tick(
        {running_.live_rows(), queue_.finished(), queue_.size(), monotonic_seconds() - origin_s_});
    return has_changed || waits_for_host_memory_ || !ended.empty() || running_.attempts().empty();
  }

  void finish(JobId job) {
    steering_slots_.release(job);
    running_.look_for_faults();
    Attempt attempt = std::move(running_.attempts().extract(job).mapped());
    const bool is_on_gpu = resources_.device_at(attempt.place).is_gpu();
    if (is_on_gpu) {
      attempt.observe({}, std::nullopt);
      check_memory_use(job, attempt, resources_);
    }
    const std::optional<MonitorReport> report = read_report(attempt.folder);

    records::Job& record = queue_.history(job).record;
    confirm_placement(resources_.job(job), attempt, resources_, reporter_, record);
    if (report && report->end_s) {
      record.exit_code = report->exit_code;
      record.wall_s = *report->end_s - report->start_s;
      if (*report->end_s >= origin_s_ && *report->end_s <= monotonic_seconds()) {
        record.placement.start_s = std::max(0.0, report->start_s - origin_s_);
        record.placement.end_s = *report->end_s - origin_s_;
      }
      const bool is_asked_for = options_.launch.tracing != Tracing::where_unknown;
      if (!attempt.is_adopted && (attempt.is_traced || !is_on_gpu || is_asked_for)) {
        const records::Profile profile = take_profile(job, attempt, *report, resources_, options_.timeline);
        if (is_on_gpu || is_asked_for) reporter_.recorder().add(profile);
      }
    }
    if (!attempt.steering.empty()) record_steering(job, attempt, resources_, options_.label, reporter_);
    lifecycle_.end_attempt(job, judge_attempt(attempt, report));
    std::error_code ignored;
    std::filesystem::remove_all(attempt.folder, ignored);
  }

  ResourceModel& resources_;
  JobQueue& queue_;
  Reporter& reporter_;
  RunOptions options_;
  /// Stands in for the journal's folder.
  std::unique_ptr<TemporaryFolder> temporary_folder_;
  std::filesystem::path folder_;
  double origin_s_;
  Sharing sharing_;
  Launcher launcher_;
  JobLifecycle lifecycle_;
  RunningAttempts running_;
  SteeringSlots steering_slots_;
  /// The memory in use on each device when it last had none of our jobs.
  std::vector<std::size_t> idle_bytes_;
  bool waits_for_host_memory_ = false;
  std::vector<JobId> last_offer_;
  records::Batch summary_;
};

}  // namespace

records::Batch run_queue(ResourceModel& resources, Reporter& reporter, const RunOptions& options) {
  Runner runner(resources, reporter, options);
  return options.is_dry ? runner.dry_run() : runner.run();
}

}  // namespace fullwarp::jobs
