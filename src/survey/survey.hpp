#pragma once

#include <optional>
#include <string>

#include "attention/sweep/peers.hpp"
#include "core/progress.hpp"
#include "core/run.hpp"
#include "measure/workbench.hpp"

namespace fullwarp::survey {

struct Survey {
  /// The command line, for the environment record.
  std::string command;
  /// The words that start this program again, for the probes.
  std::vector<std::string> program;
  std::optional<attn::Peers> peers{};
  std::string why_no_peers{};
};

/// Runs every section that applies here. One that cannot run becomes a finding, and the rest go on.
void run_survey(const Survey& survey, const measure::Workbench& bench, Recorder& recorder,
                const Progress& progress);

}  // namespace fullwarp::survey
