#include "jobs/local/earlier_run.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "jobs/local/job_monitor.hpp"

namespace fullwarp::jobs {
namespace {

namespace fs = std::filesystem;

void require_replaceable(const Journal& journal, bool restart) {
  const std::map<std::string, Journal::Entry> entries = journal.entries();
  std::size_t unfinished = 0;
  bool has_begun = false;
  for (const auto& [key, entry] : entries) {
    if (!entry.status && !is_over(journal.attempt_folder(key))) {
      throw InvalidInput(
          fmt::format("{} of an earlier run of this batch is still running. Pick the batch up with --resume",
                      quote(entry.record.placement.name)));
    }
    unfinished += is_unfinished(entry) ? 1 : 0;
    has_begun = has_begun || entry.attempts > 0;
  }
  if (restart || unfinished == 0 || !has_begun) return;
  throw InvalidInput(
      fmt::format("the last run of this batch stopped with {} of {} jobs finished. Go on from there with "
                  "--resume, or run every job again with --restart",
                  entries.size() - unfinished, entries.size()));
}

void require_no_live_job(const fs::path& folder, const DamagedDatabase& damage) {
  std::error_code unreadable;
  for (const fs::directory_entry& attempt : fs::directory_iterator(folder / "running", unreadable)) {
    if (is_over(attempt.path())) continue;
    throw InvalidInput(fmt::format(
        "a job of an earlier run of this batch is still running, as process {}, and the journal is damaged "
        "({}). Wait for the job or end it, and then run the batch again",
        read_report(attempt.path()).value_or(MonitorReport()).pid, damage.what()));
  }
}

}  // namespace

bool is_unfinished(const Journal::Entry& entry) {
  return !entry.status || (entry.status == records::job_status::kCancelled &&
                           !entry.record.placement.reason.value_or("").ends_with(kDependencyFailed));
}

std::unique_ptr<Journal> open_to_resume(const fs::path& folder) {
  try {
    auto journal = std::make_unique<Journal>(folder);
    static_cast<void>(journal->entries());
    return journal;
  } catch (const DamagedDatabase& damage) {
    throw InvalidInput(fmt::format(
        "the batch's journal is damaged ({}), so it cannot tell which jobs have run. Run every job "
        "again with --restart",
        damage.what()));
  }
}

std::unique_ptr<Journal> open_to_start_anew(const fs::path& folder, bool restart, const Progress& on_note) {
  try {
    auto journal = std::make_unique<Journal>(folder);
    require_replaceable(*journal, restart);
    return journal;
  } catch (const DamagedDatabase& damage) {
    require_no_live_job(folder, damage);
    on_note(fmt::format(
        "the journal of this batch's last run is damaged ({}). It is kept as {}, and every job runs",
        damage.what(), Journal::set_aside(folder).filename().native()));
  }
  return std::make_unique<Journal>(folder);
}

}  // namespace fullwarp::jobs
