#include "jobs/slurm/submitter.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "base/failure.hpp"
#include "base/interrupt.hpp"
#include "base/run_records.hpp"
#include "base/text.hpp"
#include "device/gpu/records.hpp"
#include "fullwarp/core/error.hpp"
#include "jobs/results/records.hpp"

namespace fullwarp::jobs {
namespace {

namespace job_status = records::job_status;

// A job that outlasts the time limit, or brings its node down, must not be tried for ever.
constexpr std::int64_t kMostLosses = 5;
// An allocation with nothing left to do leaves at its next tick; one that is cancelled ends its jobs first.
constexpr Seconds kTimeToLeave(2);
constexpr Seconds kTimeToEndJobs(10);

/// Each look opens every allocation's log, so a long batch looks less often; but the live table must move.
Seconds spool_interval(double elapsed_s) {
  constexpr double kLooksPerQueueLook = 20;
  constexpr Seconds kLongest(0.5);
  return std::min(Seconds(slurm::queue_interval_s(elapsed_s) / kLooksPerQueueLook), kLongest);
}

}  // namespace

Submitter::Submitter(const Batch& batch, const slurm::Slurm& slurm, const WorkOrder& order,
                     const std::string& fullwarp, Reporter& reporter)
    : batch_(&batch),
      slurm_(&slurm),
      reporter_(&reporter),
      spool_(order.spool, slurm::Slurm::new_name()),
      standing_(batch.jobs),
      allocations_(slurm, spool_, order, fullwarp, reporter),
      origin_unix_s_(unix_seconds()),
      origin_s_(monotonic_seconds()),
      wants_gpus_(order.wants_gpus()),
      is_recorded_(batch.jobs.size()),
      first_turn_(batch.jobs.size()),
      taken_at_s_(batch.jobs.size(), origin_s_),
      summary_{.policy = name_of(order.settings.policy.value_or(batch.policy.value_or(Policy::automatic))),
               .ok = 0,
               .failed = 0,
               .cancelled = 0} {
  if (const auto parts = order.settings.partitions ? order.settings.partitions : batch.partitions)
    summary_.partitions = name_of(*parts);
}

void Submitter::catch_up(bool retry_failed, bool has_live_allocations) {
  read_spool();
  std::vector<std::size_t> reopened;
  for (std::size_t job = 0; job < standing_.size(); ++job) {
    const std::optional<records::Job>& record = standing_[job].record;
    if (record && record->status != job_status::kOk &&
        (retry_failed || record->status == job_status::kCancelled))
      reopened.push_back(job);
  }
  for (const std::size_t job : standing_.outdated(reopened)) {
    if (has_live_allocations && standing_.taken().contains(job))
      batch_->jobs[job].refuse("is still running, but follows a job that would run again. Wait for it");
    reporter_->warn("resume",
                    quote(batch_->jobs[job].name) + " runs again, since a job that it follows does");
    reopened.push_back(job);
  }
  for (const std::size_t job : reopened) tell({standing_[job].key, standing_[job].turn + 1, Turn::kOpen});
  has_resumed_jobs_ = has_live_allocations && !standing_.taken().empty();
  for (std::size_t job = 0; job < standing_.size(); ++job) {
    has_resumed_jobs_ = has_resumed_jobs_ || standing_[job].record;
    if (standing_[job].record) record_end(job);
    first_turn_[job] = standing_[job].turn;
  }
  spool_.flush();
  has_caught_up_ = true;
}

void Submitter::read_spool() {
  spool_.read([&](const Record& record, const std::string& author) { take_in(record, author); });
}

void Submitter::tell(const Turn& event) {
  spool_.append(event);
  take_in(Record::of(event), spool_.author());
}

void Submitter::take_in(const Record& record, const std::string& author) {
  const std::string kind = record.kind();
  if (kind == Presence::kKind) {
    allocations_.note(record.as<Presence>(), has_caught_up_);
  } else if (kind != Turn::kKind) {
    pass_on(record, allocations_.node_of(author));
  } else if (const std::optional<std::size_t> job = standing_.apply(record.as<Turn>(), author);
             job && has_caught_up_) {
    taken_at_s_[*job] = monotonic_seconds();
    if (standing_[*job].record) record_end(*job);
  }
}

void Submitter::pass_on(const Record& record, const std::string& node) {
  if (record.kind() == records::Finding::kKind) {
    auto finding = record.as<records::Finding>();
    finding.message = fmt::format("on {}, {}", node, finding.message.value_or(""));
    if (finding.id == "gpu" && wants_gpus_) finding.status = records::status::kWarn;
    if (has_caught_up_) reporter_->note(finding);
  } else if (record.kind() == records::Gpu::kKind) {
    auto gpu = record.as<records::Gpu>();
    gpu.device = fmt::format("{} {}", node, gpu.device.value_or(""));
    if (gpus_.insert(node + gpu.uuid.value_or("")).second) reporter_->recorder().add(gpu);
  } else {
    reporter_->recorder().add(record);
  }
}

void Submitter::record_end(std::size_t job) {
  const Standing::Entry& entry = standing_[job];
  if (is_recorded_[job]) return;
  is_recorded_[job] = true;
  records::Job record = entry.record.value_or(records::Job{.status = job_status::kCancelled});
  records::Placement& placement = record.placement;
  placement.name = batch_->jobs[job].name;
  placement.command = batch_->jobs[job].command;
  record.attempts = standing_.attempts(job);
  record.resumed = entry.record && !has_caught_up_;
  for (records::Number* time : {&placement.start_s, &placement.end_s}) {
    if (*time)
      *time =
          has_caught_up_ ? records::Number(std::max(0.0, time->value_or(0) - origin_unix_s_)) : std::nullopt;
  }
  if (!entry.record) {
    placement.reason = entry.doomed_by ? fmt::format("{}, which it depends on, did not succeed",
                                                     quote(batch_->jobs[*entry.doomed_by].name))
                                       : "the batch was interrupted";
  }
  records::Count& failed_or_cancelled =
      record.status == job_status::kCancelled ? summary_.cancelled : summary_.failed;
  records::Count& count = record.status == job_status::kOk ? summary_.ok : failed_or_cancelled;
  count = count.value_or(0) + 1;
  reporter_->recorder().add(record);
  if (!placement.end_s) return;
  allocations_.note_progress();
  reporter_->listeners().on_event(fmt::format("{}: {} on {} after {} ({} of {})", placement.name,
                                              record.status, placement.node.value_or(""),
                                              format_duration(Seconds(record.wall_s.value_or(0))),
                                              standing_.size() - standing_.unfinished(), standing_.size()));
}

void Submitter::give_up_jobs_of(const std::string& allocation) {
  for (std::size_t job = 0; job < standing_.size(); ++job) {
    const Standing::Entry& entry = standing_[job];
    // The claim decides, since it may have died before it logged one.
    if (entry.state != Standing::State::ended && spool_.claimant(entry.key, entry.turn) == allocation)
      tell({entry.key, entry.turn + 1, Turn::kOpen});
    if (entry.state != Standing::State::open || entry.turn - first_turn_[job] < kMostLosses ||
        !spool_.claim(entry.key, entry.turn))
      continue;
    records::Job record{.status = job_status::kFailed};
    record.placement.reason =
        fmt::format("its allocation ended under it {} times. It may need a longer --time", kMostLosses);
    tell({entry.key, entry.turn, Turn::kEnded, record});
  }
}

void Submitter::show_progress() {
  LiveView view{
      {}, standing_.size() - standing_.unfinished(), standing_.size(), monotonic_seconds() - origin_s_};
  for (const std::size_t job : standing_.taken()) {
    view.running.push_back({batch_->jobs[job].name, allocations_.node_of(standing_[job].holder), "running",
                            monotonic_seconds() - taken_at_s_[job]});
  }
  reporter_->listeners().on_tick(view);
}

/// A node may die between claiming a job and logging that. New allocations could only leave again.
std::size_t Submitter::count_unclaimed(std::size_t most) {
  std::size_t unclaimed = 0;
  for (const std::size_t job : standing_.ready(most)) {
    const Turn taken{standing_[job].key, standing_[job].turn, Turn::kTaken};
    if (const std::optional<std::string> holder = spool_.claimant(taken.key, taken.turn)) {
      take_in(Record::of(taken), *holder);
    } else {
      ++unclaimed;
    }
  }
  return unclaimed;
}

void Submitter::play(std::size_t most_allocations) {
  while (standing_.unfinished() > 0 && interrupting_signal() == 0) {
    allocations_.look_at_queue();
    read_spool();
    const std::vector<std::string> ended = allocations_.take_ended();
    if (!ended.empty()) read_spool();
    for (const std::string& allocation : ended) give_up_jobs_of(allocation);
    spool_.flush();
    if (const std::size_t ready = count_unclaimed(most_allocations); ready > 0)
      allocations_.keep_up(std::min(most_allocations, ready + standing_.taken().size()));
    show_progress();
    if (standing_.unfinished() > 0)
      std::this_thread::sleep_for(spool_interval(monotonic_seconds() - origin_s_));
  }
}

/// Allocations that are still queued are not needed, and those that run have records to hand in.
void Submitter::wind_down() {
  const auto wait_for_them = [&](Seconds limit) {
    for (const double end_s = monotonic_seconds() + limit.count();
         allocations_.any_is_working() && monotonic_seconds() < end_s;) {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      read_spool();
    }
  };
  if (standing_.unfinished() == 0) wait_for_them(kTimeToLeave);
  if (const std::optional<Failure> failure = attempt([&] { slurm_->cancel_all(); }))
    reporter_->warn("slurm", "the allocations could not be cancelled: " + failure->reason);
  if (standing_.unfinished() > 0) wait_for_them(kTimeToEndJobs);
}

records::Batch Submitter::run(std::size_t most_allocations) {
  try {
    play(most_allocations);
  } catch (const Error&) {
    static_cast<void>(attempt([&] { slurm_->cancel_all(); }));
    throw;
  }
  if (interrupting_signal() == SIGHUP) {
    reporter_->listeners().on_note("the allocations go on; --resume picks the batch up");
    throw Interrupted();
  }
  (has_resumed_jobs_ ? summary_.remainder_s : summary_.makespan_s) = monotonic_seconds() - origin_s_;
  wind_down();
  // Those that have no end by now are cancelled.
  for (std::size_t job = 0; job < standing_.size(); ++job) record_end(job);
  return summary_;
}

}  // namespace fullwarp::jobs
