#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "base/progress.hpp"

// What a new run may do with what the batch's last run on Slurm left. `folder` holds the head and the spool.
// `source` names the file of jobs.
namespace fullwarp::jobs {

/// Names the current spool. A stored format.
struct SpoolHead {
  std::int64_t version = 1;
  std::string name, logs, jobs_digest;

  static void fields(auto& self, auto field) {
    field("version", self.version);
    field("name", self.name);
    field("logs", self.logs);
    field("jobs_digest", self.jobs_digest);
  }

  [[nodiscard]] std::filesystem::path jobs_copy(const std::filesystem::path& folder) const {
    return folder / name / ("jobs-" + jobs_digest);
  }
};

/// The name of the last run's Slurm jobs, if any is still queued or running.
[[nodiscard]] std::optional<std::string> live_allocations(const std::filesystem::path& folder);

/// Empty if there was no such run. Throws `InvalidInput` if its files are damaged.
[[nodiscard]] std::optional<SpoolHead> head_to_resume(const std::filesystem::path& folder);

/// Throws `InvalidInput` while the last run has allocations, or if it is unfinished and `restart` is not
/// given. Damaged files are set aside.
void require_replaceable_spool(const std::filesystem::path& folder, const std::string& source, bool restart,
                               const Progress& on_note);

}  // namespace fullwarp::jobs
