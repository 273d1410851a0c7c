#pragma once

#include <memory>
#include <optional>
#include <string>

#include "command/command.hpp"
#include "command/output_folder.hpp"
#include "command/outputs.hpp"
#include "jobs/local/batch_executor.hpp"

namespace fullwarp::jobs {

struct BatchOutline {
  /// Empty where the jobs run several times, or not at all.
  std::optional<std::int64_t> jobs{};
  bool is_dry_run = false;
};

/// The flags that `run` and `profile` share.
struct BatchFlags {
  BatchSettings settings;
  std::optional<std::string> logs;
  command::OutputFlags outputs;

  void declare(command::Flags& flags);
  [[nodiscard]] command::Destinations destinations(const report::Catalog& catalog,
                                                   const BatchOutline& outline) const;
  /// Throws if it could not be written.
  [[nodiscard]] std::unique_ptr<command::OutputFolder> log_folder() const;
};

/// Records the context, runs `work` and shows the results. `work` says whether every job succeeded.
[[nodiscard]] int run_and_show(const BatchFlags& flags, const command::Invocation& invocation,
                               const Topology& topology, const BatchOutline& outline,
                               const std::function<bool(Recorder&)>& work);

}  // namespace fullwarp::jobs
