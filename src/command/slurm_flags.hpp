#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "command/command.hpp"
#include "measure/records.hpp"
#include "slurm/sbatch_options.hpp"

namespace fullwarp::command {

/// `--slurm`, and what goes with it.
struct SlurmFlags {
  bool is_given = false;
  std::optional<int> nodes;

  /// Without `nodes_help` there is no `--nodes`. `others` are the flags that do not go with it.
  void declare(Flags& flags, const std::string& help, const std::string& nodes_help,
               const std::vector<std::string>& others);
};

/// Throws `InvalidInput` for a file that each node could not read again, such as a pipe.
void require_shared_files(const std::vector<std::string>& paths);

/// The submitting host's, with its name and none of its hardware, which could be taken for a node's.
[[nodiscard]] records::Environment describe_submitter(const std::string& command);

}  // namespace fullwarp::command
