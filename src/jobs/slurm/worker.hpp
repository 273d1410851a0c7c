#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "jobs/local/batch_executor.hpp"

namespace fullwarp::jobs {

/// The hidden command that runs `run_worker`.
inline constexpr const char* kWorkerCommand = "slurm-worker";

/// What the submitter tells each allocation. It is passed as arguments, which keep every byte of a path.
struct WorkerOptions {
  std::filesystem::path spool, jobs_copy, logs;
  /// The name of the user's file, from which the jobs' relative folders count.
  std::string source;
  /// How many allocations were asked for together with this one.
  int expected_allocations = 1;
  BatchSettings settings{};

  [[nodiscard]] bool wants_gpus() const;
  [[nodiscard]] std::vector<std::string> words() const;
  [[nodiscard]] static WorkerOptions from(const std::vector<std::string>& words);
};

/// Runs in each allocation. It runs the batch's jobs as `run` does, but only those that it has claimed.
void run_worker(const WorkerOptions& options, const std::string& fullwarp, const Listeners& listeners);

}  // namespace fullwarp::jobs
