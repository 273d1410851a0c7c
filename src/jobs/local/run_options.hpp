#pragma once

#include <optional>
#include <string>

#include "jobs/local/job_source.hpp"
#include "jobs/local/launcher.hpp"
#include "jobs/profile/timeline_file.hpp"
#include "jobs/queue/journal.hpp"

namespace fullwarp::jobs {

struct RunOptions {
  LaunchOptions launch;
  /// Which run of a comparison this is.
  std::optional<std::string> label{};
  /// Only plan. The journal is then only read.
  bool is_dry = false;
  /// Needs a journal.
  bool resume = false;
  /// When resuming, jobs that failed or timed out run again.
  bool retry_failed = false;
  /// An unfinished run of the batch may be forgotten.
  bool restart = false;
  /// Without one the run cannot be resumed, so an error that stops the runner ends the jobs too.
  Journal* journal = nullptr;
  TimelineFile* timeline = nullptr;
  /// For a runner that is one of several.
  JobSource* source = nullptr;
};

}  // namespace fullwarp::jobs
