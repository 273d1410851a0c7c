#include "command/slurm_flags.hpp"

#include <fmt/core.h>

#include "base/text.hpp"
#include "fullwarp/core/error.hpp"
#include "measure/environment.hpp"

namespace fullwarp::command {

void SlurmFlags::declare(Flags& flags, const std::string& help, const std::string& nodes_help,
                         const std::vector<std::string>& others) {
  flags.group("Slurm");
  flags.toggle("--slurm", help + ". What follows -- goes to sbatch", is_given);
  flags.excludes("--slurm", others);
  if (nodes_help.empty()) return;
  flags.count("--nodes", nodes_help, 1, 4096, nodes);
  flags.needs("--nodes", "--slurm");
}

void require_shared_files(const std::vector<std::string>& paths) {
  for (const std::string& path : paths) {
    std::error_code unreadable;
    if (path == "-" || path.starts_with("/dev/") || path.starts_with("/proc/") ||
        std::filesystem::is_other(path, unreadable))
      throw InvalidInput(
          fmt::format("each node reads {} for itself, so it must be a file that they all see", quote(path)));
  }
}

records::Environment describe_submitter(const std::string& command) {
  const records::Environment host = measure::describe_host(command);
  return {.version = host.version,
          .command = host.command,
          .started = host.started,
          .host = host.host,
          .device = "Slurm"};
}

}  // namespace fullwarp::command
