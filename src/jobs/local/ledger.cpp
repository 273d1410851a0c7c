#include "jobs/local/ledger.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/interrupt.hpp"
#include "base/text.hpp"
#include "fullwarp/core/error.hpp"
#include "jobs/local/earlier_run.hpp"
#include "jobs/queue/keys.hpp"

namespace fullwarp::jobs {
namespace {

// Blame can be wrong, and a job that faults every time must still come to an end.
constexpr int kMostFreeRuns = 3;

bool is_failure(const std::optional<std::string>& status) {
  return status == records::job_status::kFailed || status == records::job_status::kTimeout;
}

bool has_started(const Journal::Entry& entry) { return entry.record.placement.device.has_value(); }

Journal::Entry not_yet_run(const Journal::Entry& earlier) {
  return {.attempts = earlier.attempts, .record = {.log = earlier.record.log}};
}

}  // namespace

Ledger::Ledger(const Workload& workload, Journal& journal, Reporter& reporter,
               std::optional<std::string> label, bool is_dry)
    : workload_(&workload),
      journal_(&journal),
      reporter_(&reporter),
      label_(std::move(label)),
      is_dry_(is_dry),
      backlog_(workload, workload.urgency()),
      keys_(journal_keys(workload.jobs())),
      entries_(keys_.size()),
      free_runs_(keys_.size()),
      runs_alone_(keys_.size()),
      avoids_mps_(keys_.size()) {}

void Ledger::start_anew() {
  if (is_dry_) return;
  journal_->clear();
  journal_->add_waiting(keys_);
}

void Ledger::draw_from(JobSource& source, double origin_s) {
  source_ = &source;
  origin_s_ = origin_s;
  for (std::size_t job = 0; job < entries_.size(); ++job) backlog_.take(job);
}

std::vector<std::size_t> Ledger::horizon() const {
  if (source_ == nullptr) return backlog_.horizon();
  std::vector<std::size_t> jobs = source_->offer(Backlog::kFromEachLine);
  jobs.insert(jobs.begin(), backlog_.waiting().begin(), backlog_.waiting().end());
  return jobs;
}

bool Ledger::claim(std::size_t job) {
  if (backlog_.waiting().contains(job)) return true;
  if (source_ == nullptr || !source_->claim(job)) return false;
  entries_[job] = {};
  return true;
}

bool Ledger::is_done() const { return source_ != nullptr ? source_->is_spent() : ended_ == entries_.size(); }

void Ledger::load_entries(bool retry_failed) {
  std::map<std::string, Journal::Entry> stored = journal_->entries();
  if (stored.empty())
    reporter_->warn("resume",
                    "no earlier run of this batch from this folder is on record, so it starts anew");
  for (std::size_t job = 0; job < keys_.size(); ++job) {
    const auto found = stored.extract(keys_[job]);
    if (found.empty()) continue;
    Journal::Entry& entry = entries_[job] = std::move(found.mapped());
    if (entry.status == records::job_status::kCancelled || (is_failure(entry.status) && retry_failed))
      entry = not_yet_run(entry);
  }
  for (const auto& [key, entry] : stored) {
    if (!entry.status && !is_over(journal_->attempt_folder(key))) {
      throw InvalidInput(
          fmt::format("{} of the earlier run is still running, but has been changed or removed since. Undo "
                      "that, or wait for it",
                      quote(entry.record.placement.name)));
    }
    // It would keep the batch unfinished for ever.
    if (is_unfinished(entry) && !is_dry_) journal_->erase(key);
  }
}

bool Ledger::was_left_running(std::size_t job) const {
  std::error_code unreadable;
  return !entries_[job].status && has_started(entries_[job]) &&
         std::filesystem::exists(attempt_folder(job), unreadable);
}

/// What a job made of another's output is out of date once that other runs again.
void Ledger::reopen_followers() {
  std::vector<std::size_t> open;
  for (std::size_t job = 0; job < entries_.size(); ++job) {
    if (!entries_[job].status) open.push_back(job);
  }
  std::vector<std::size_t> reopened;
  for (std::size_t next = 0; next < open.size(); ++next) {
    for (const auto& [job, needs_success] : backlog_.followers(open[next])) {
      Journal::Entry& entry = entries_[job];
      if (!has_started(entry)) continue;
      if (!is_over(attempt_folder(job)))
        workload_->jobs()[job].refuse(
            "is still running, but follows a job that would run again. Wait for it");
      if (entry.status) open.push_back(job);
      entry = not_yet_run(entry);
      reopened.push_back(job);
    }
  }
  for (const std::size_t job : reopened) {
    if (!is_dry_) journal_->put(keys_[job], entries_[job]);
    reporter_->warn("resume",
                    quote(workload_->jobs()[job].name) + " runs again, since a job that it follows does");
  }
}

std::vector<std::size_t> Ledger::resume(bool retry_failed) {
  load_entries(retry_failed);
  reopen_followers();
  if (!is_dry_) journal_->add_waiting(keys_);
  std::vector<std::pair<std::size_t, std::string>> finished;
  std::vector<std::size_t> left;
  for (std::size_t job = 0; job < keys_.size(); ++job) {
    Journal::Entry& entry = entries_[job];
    if (was_left_running(job)) {
      left.push_back(job);
    } else if (entry.status) {
      finished.emplace_back(job, *entry.status);
    } else {
      entry.record = {.log = entry.record.log};
      continue;
    }
    backlog_.take(job);
    entry.record.resumed = true;
    entry.record.placement.start_s = entry.record.placement.end_s = std::nullopt;
  }
  for (const auto& [job, status] : finished) close(job, status);
  return left;
}

void Ledger::begin_attempt(std::size_t job, const std::string& device_uuid, records::Job record) {
  Journal::Entry& entry = entries_[job];
  entry.attempts += 1;
  entry.device_uuid = device_uuid;
  entry.record = std::move(record);
  journal_->put(keys_[job], entry);
  backlog_.take(job);
}

void Ledger::end_attempt(std::size_t job, const AttemptOutcome& outcome) {
  const Job& spec = workload_->jobs()[job];
  Journal::Entry& entry = entries_[job];
  entry.record.placement.reason = outcome.reason;
  const bool is_free = outcome.rerun != Rerun::by_its_retries && free_runs_[job] < kMostFreeRuns;
  entry.failures += is_failure(outcome.status) && !is_free ? 1 : 0;
  const bool runs_again = is_free || (is_failure(outcome.status) && entry.failures <= spec.retries);
  if (!runs_again || interrupting_signal() != 0) {
    close(job, runs_again ? records::job_status::kCancelled : outcome.status);
    return;
  }
  journal_->put(keys_[job], entry);
  backlog_.put_back(job);
  if (is_free) {
    ++free_runs_[job];
    if (outcome.rerun == Rerun::free_and_alone) runs_alone_[job] = true;
    if (outcome.rerun == Rerun::free_without_mps) avoids_mps_[job] = true;
    reporter_->warn("rerun",
                    fmt::format("{} runs again{}{}: {}", quote(spec.name), runs_alone_[job] ? ", alone" : "",
                                avoids_mps_[job] ? ", without MPS" : "", outcome.reason.value_or("")));
  } else {
    reporter_->listeners().on_event(
        fmt::format("{}: {}; retry {} of {}", spec.name, outcome.status, entry.failures, spec.retries));
  }
}

void Ledger::close(std::size_t first, const std::string& status) {
  std::vector<std::pair<std::size_t, std::string>> closing{{first, status}};
  while (!closing.empty()) {
    const auto [job, how] = std::move(closing.back());
    closing.pop_back();
    Journal::Entry& entry = entries_[job];
    records::Job& record = entry.record;
    entry.status = record.status = how;
    record.attempts = entry.attempts;
    record.placement.name = workload_->jobs()[job].name;
    record.placement.command = workload_->jobs()[job].command;
    record.placement.run = label_;
    ++ended_;
    if (!is_dry_) {
      journal_->put(keys_[job], entry);
      reporter_->recorder().add(record);
    }
    if (source_ != nullptr) source_->close(job, record, origin_s_);
    if (record.placement.end_s) {
      reporter_->listeners().on_event(fmt::format("{}: {} after {} ({} of {})", record.placement.name, how,
                                                  format_duration(Seconds(record.wall_s.value_or(0))), ended_,
                                                  entries_.size()));
    }
    for (const auto& [doomed, cause] : backlog_.note_end(job, how == records::job_status::kOk)) {
      entries_[doomed].record.placement.reason =
          fmt::format("{}, {}", quote(workload_->jobs()[cause].name), kDependencyFailed);
      closing.emplace_back(doomed, records::job_status::kCancelled);
    }
  }
}

void Ledger::cancel_waiting() {
  while (!backlog_.waiting().empty()) {
    const std::size_t job = *backlog_.waiting().begin();
    backlog_.take(job);
    entries_[job].record.placement.reason = "the batch was interrupted";
    close(job, records::job_status::kCancelled);
  }
}

bool Ledger::has_resumed_jobs() const {
  return std::ranges::any_of(entries_,
                             [](const Journal::Entry& entry) { return entry.record.resumed == true; });
}

void Ledger::add_counts(records::Batch& summary) const {
  summary.ok = std::ranges::count(entries_, std::optional<std::string>(records::job_status::kOk),
                                  &Journal::Entry::status);
  summary.failed = std::ranges::count_if(entries_, is_failure, &Journal::Entry::status);
  summary.cancelled = static_cast<std::int64_t>(ended_) - *summary.ok - *summary.failed;
}

}  // namespace fullwarp::jobs
