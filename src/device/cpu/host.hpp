#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>

#include "base/units.hpp"

namespace fullwarp::cpu {

/// What Linux says of this machine, and of the limits that this process runs under.
class Host {
 public:
  /// `root` holds proc/ and sys/.
  explicit Host(std::filesystem::path root = "/");

  [[nodiscard]] std::optional<std::string> model() const;
  [[nodiscard]] std::optional<std::string> system_name() const;
  [[nodiscard]] std::optional<std::size_t> total_memory() const;
  /// What can be taken before the OOM killer acts, in the machine or in any cgroup above this process.
  [[nodiscard]] std::optional<std::size_t> available_memory() const;
  /// The tightest cgroup quota, in cores.
  [[nodiscard]] std::optional<double> core_quota() const;
  /// All the last-level caches together.
  [[nodiscard]] std::optional<std::size_t> last_level_cache() const;
  /// Time that all cores together have spent on anything but idling.
  [[nodiscard]] std::optional<Seconds> busy_time() const;

 private:
  std::filesystem::path root_;
};

/// The cores that this process may run on, less what its cgroup's quota would not let it use.
[[nodiscard]] int usable_cores();

/// Slurm's name for this node inside a job, and otherwise the host's own.
[[nodiscard]] std::string host_name();

}  // namespace fullwarp::cpu
