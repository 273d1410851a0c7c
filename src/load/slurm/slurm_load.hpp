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

/// `load --slurm`.
class SlurmLoad {
 public:
  /// It submits nothing. Throws `InvalidInput` for a load that cannot be split so.
  SlurmLoad(LoadArguments arguments, int nodes, const slurm::SbatchOptions& options);

  /// The nodes must all see `folder`. True if every load passed.
  [[nodiscard]] bool run(const std::filesystem::path& folder, const std::string& fullwarp, Recorder& recorder,
                         const RunHooks& hooks);

 private:
  [[nodiscard]] bool gather(const std::filesystem::path& folder, const std::string& id,
                            Recorder& recorder) const;

  LoadArguments arguments_;
  int nodes_;
  std::vector<Spec> specs_;
  slurm::Slurm slurm_;
};

void lead_load(const std::filesystem::path& folder, const std::string& fullwarp);
void send_shard(const std::filesystem::path& folder, const Progress& notice);

}  // namespace fullwarp::load
