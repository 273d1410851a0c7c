#pragma once

#include <memory>
#include <optional>
#include <string>

#include "command/command.hpp"
#include "command/output_folder.hpp"
#include "command/outputs.hpp"
#include "jobs/local/batch_executor.hpp"

namespace fullwarp::jobs {

/// The flags that `run` and `profile` share.
struct BatchFlags {
  BatchSettings settings;
  std::optional<std::string> logs;
  command::OutputFlags outputs;

  void declare(command::Flags& flags);
  /// `jobs` is their count; empty where they run several times, or not at all.
  [[nodiscard]] command::Destinations destinations(const report::Catalog& catalog,
                                                   std::optional<std::int64_t> jobs) const;
  /// Throws if it could not be written.
  [[nodiscard]] std::unique_ptr<command::OutputFolder> log_folder() const;
};

/// Records the context, runs `work` and shows the results. `work` says whether every job succeeded.
[[nodiscard]] int run_and_show(const command::Invocation& invocation,
                               const command::Destinations& destinations, const Topology& topology,
                               const std::function<bool(Recorder&)>& work);

/// On a terminal, a table of the running jobs that redraws itself; elsewhere, a line for each event. With
/// `jobs_print`, the jobs write to the same stream, and there is no table.
[[nodiscard]] Listeners batch_listeners(bool jobs_print = false);

}  // namespace fullwarp::jobs
