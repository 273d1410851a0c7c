#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "load/load_runner.hpp"
#include "load/plan/settings.hpp"
#include "slurm/slurm.hpp"

namespace fullwarp::load {

/// The hidden commands that run `lead_load` and `send_shard`.
inline constexpr const char* kLoadLeaderCommand = "slurm-load-leader";
inline constexpr const char* kLoadClientCommand = "slurm-load-client";

/// What the user asked for, as each client reads it again.
struct LoadArguments {
  std::optional<std::string> scenario;
  std::vector<Setting> settings;

  [[nodiscard]] std::vector<Spec> specs(Shard shard) const;
};

/// `load --slurm`. The nodes must all see `folder`. True if every load passed.
[[nodiscard]] bool run_on_nodes(const LoadArguments& arguments, int nodes, const slurm::Slurm& slurm,
                                const std::filesystem::path& folder, const std::string& fullwarp,
                                Recorder& recorder);

/// The one word of each hidden command is that folder.
void lead_load(const std::vector<std::string>& words, const std::string& fullwarp);
void send_shard(const std::vector<std::string>& words, const std::string& fullwarp);

}  // namespace fullwarp::load
