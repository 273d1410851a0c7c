#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "jobs/local/session.hpp"

namespace fullwarp::jobs {

/// The hidden command that runs `work`.
inline constexpr const char* kWorkerCommand = "slurm-worker";

/// What the submitter tells each allocation. It travels as words, which keep every byte of a path.
struct WorkOrder {
  std::filesystem::path spool, jobs_copy, logs;
  /// The name of the user's file, from which the jobs' relative folders count.
  std::string source;
  /// How many allocations were asked for together with this one.
  int company = 1;
  Settings settings{};

  [[nodiscard]] bool wants_gpus() const;
  [[nodiscard]] std::vector<std::string> words() const;
  [[nodiscard]] static WorkOrder from(const std::vector<std::string>& words);
};

/// An allocation's whole life: it runs the batch's jobs as `run` does, but only those that it has claimed.
void work(const WorkOrder& order, const std::string& fullwarp, const Listeners& listeners);

}  // namespace fullwarp::jobs
