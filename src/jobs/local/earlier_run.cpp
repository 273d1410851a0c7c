#include "jobs/local/earlier_run.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "jobs/local/job_monitor.hpp"

namespace fullwarp::jobs {
namespace {

namespace fs = std::filesystem;

void require_replaceable(const Journal& journal, bool restart) {
  const std::map<std::string, JobHistory> histories = journal.histories();
  std::size_t unfinished = 0;
  bool has_begun = false;
  for (const auto& [key, history] : histories) {
    if (!history.has_ended() && !is_over(Journal::attempt_folder(journal.folder(), key))) {
      throw InvalidInput(
          fmt::format("{} of an earlier run of this batch is still running. Pick the batch up with --resume",
                      quote(history.record.placement.name)));
    }
    unfinished += is_unfinished(history.record) ? 1 : 0;
    has_begun = has_begun || history.attempts > 0;
  }
  if (restart || unfinished == 0 || !has_begun) return;
  throw InvalidInput(
      fmt::format("the last run of this batch stopped with {} of {} jobs finished. Go on from there with "
                  "--resume, or run every job again with --restart",
                  histories.size() - unfinished, histories.size()));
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

std::unique_ptr<Journal> open_to_resume(const fs::path& folder) {
  try {
    auto journal = std::make_unique<Journal>(folder);
    static_cast<void>(journal->histories());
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

std::vector<JobId> choose_reruns(const JobQueue& queue, bool retry_failed, std::vector<JobId> unfinished,
                                 const std::function<bool(JobId)>& is_still_running, Reporter& reporter) {
  std::vector<JobId> reruns;
  for (const QueueEntry& entry : queue.entries()) {
    if (entry.state == JobState::ended && !entry.has_succeeded() &&
        (retry_failed || entry.history.record.status == records::job_status::kCancelled))
      reruns.push_back(entry.id);
  }
  unfinished.insert(unfinished.end(), reruns.begin(), reruns.end());
  const std::vector<JobId> followers = queue.started_followers(std::move(unfinished));
  if (const auto running = std::ranges::find_if(followers, is_still_running); running != followers.end())
    queue[*running].job.refuse("is still running, but follows a job that would run again. Wait for it");
  for (const JobId job : followers)
    reporter.warn("resume", quote(queue[job].job.name) + " runs again, since a job that it follows does");
  reruns.insert(reruns.end(), followers.begin(), followers.end());
  return reruns;
}

}  // namespace fullwarp::jobs
