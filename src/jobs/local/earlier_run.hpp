#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <vector>

#include "base/progress.hpp"
#include "jobs/local/reporter.hpp"
#include "jobs/queue/journal.hpp"

// What a new run may do with the journal that the batch's last run left.
namespace fullwarp::jobs {

/// Throws `InvalidInput` if the journal is damaged.
[[nodiscard]] std::unique_ptr<Journal> open_to_resume(const std::filesystem::path& folder);

/// Throws `InvalidInput` while jobs of the last run still go on, or if it is unfinished and `restart` is not
/// given. A damaged journal is set aside.
[[nodiscard]] std::unique_ptr<Journal> open_to_start_anew(const std::filesystem::path& folder, bool restart,
                                                          const Progress& on_note);

/// The started jobs that a resumed batch runs again: those that were cancelled, with `retry_failed` those
/// that failed, and any that follows one of them or of `unfinished`, since its input will change. Throws
/// `InvalidInput` if such a follower is still running.
[[nodiscard]] std::vector<JobId> choose_reruns(const JobQueue& queue, bool retry_failed,
                                               std::vector<JobId> unfinished,
                                               const std::function<bool(JobId)>& is_still_running,
                                               Reporter& reporter);

}  // namespace fullwarp::jobs
