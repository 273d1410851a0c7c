#pragma once

#include <memory>
#include <optional>
#include <string>

#include "cli/command.hpp"
#include "cli/output_folder.hpp"
#include "cli/outputs.hpp"
#include "share/session.hpp"

namespace fullwarp::cli {

/// The flags that `run` and `profile` share.
struct BatchFlags {
  share::Settings settings;
  std::optional<std::string> logs;
  OutputFlags outputs;

  void declare(Flags& flags);
  /// Throws if it could not be written.
  [[nodiscard]] std::unique_ptr<OutputFolder> log_folder() const;
};

struct BatchOutline {
  /// Empty where the jobs run several times, or not at all.
  std::optional<std::int64_t> jobs{};
  bool is_dry_run = false;
};

/// Records the context, runs `work` and shows the results. `work` says whether every job succeeded.
[[nodiscard]] int run_and_show(const BatchFlags& flags, const Invocation& invocation,
                               const share::Topology& topology, const BatchOutline& outline,
                               const std::function<bool(Recorder&)>& work);

}  // namespace fullwarp::cli
