#pragma once

#include <filesystem>
#include <memory>

#include "base/progress.hpp"
#include "jobs/queue/journal.hpp"

// What a new run may do with the journal that the batch's last run left.
namespace fullwarp::jobs {

/// How the reason ends of a job that was cancelled for a dependency. Journals store it.
inline constexpr const char* kDependencyFailed = "which it depends on, did not succeed";

/// It has yet to run, is running, or was interrupted.
[[nodiscard]] bool is_unfinished(const Journal::Entry& entry);

/// Throws `InvalidInput` if the journal is damaged.
[[nodiscard]] std::unique_ptr<Journal> open_to_resume(const std::filesystem::path& folder);

/// Throws `InvalidInput` while jobs of the last run still go on, or if it is unfinished and `restart` is not
/// given. A damaged journal is set aside.
[[nodiscard]] std::unique_ptr<Journal> open_to_start_anew(const std::filesystem::path& folder, bool restart,
                                                          const Progress& on_note);

}  // namespace fullwarp::jobs
