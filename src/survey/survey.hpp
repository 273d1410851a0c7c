#pragma once

#include <optional>
#include <string>

#include "attention/sweep/peers.hpp"
#include "base/progress.hpp"
#include "base/run.hpp"
#include "fullwarp/core/device.hpp"

namespace fullwarp::survey {

struct Survey {
  /// The command line, for the environment record.
  std::string command;
  /// The words that start this program again, for the probes.
  std::vector<std::string> program;
  /// The command that has `load` and `run`. It may be empty.
  std::string executable;
  std::vector<std::string> link_reader;
  std::optional<attn::Peers> peers{};
  std::string why_no_peers{};
};

/// Runs every section that applies here. One that cannot run becomes a finding, and the rest go on.
/// With 0 `threads`, the CPU's sections use every usable core.
void run_survey(const Survey& survey, Device device, int threads, Recorder& recorder,
                const Progress& progress);

}  // namespace fullwarp::survey
