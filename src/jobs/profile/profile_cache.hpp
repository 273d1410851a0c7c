#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/progress.hpp"
#include "jobs/agent/shared/kernel_profile.hpp"
#include "jobs/plan/demand.hpp"
#include "jobs/store/database.hpp"

namespace fullwarp::jobs {

/// What is kept of one whole run of a job, on one model of device.
struct JobProfile {
  std::string model;
  /// No other job of its batch shared the device, so its time is a solo time.
  bool alone = false;
  double cpu_s = 0;
  std::optional<std::int64_t> host_bytes{};
  /// The most GPU memory that it held, contexts included.
  std::int64_t held_bytes = 0;
  Demand demand;

  [[nodiscard]] double wall_s() const { return demand.mean.seconds; }

  /// A solo run is preferred to a shared one, and the shorter of two shared ones. But a run that took 25%
  /// more memory always replaces, and one that did not use the GPU never does: it may have found its work
  /// done.
  [[nodiscard]] bool replaces(const JobProfile& older) const {
    if (held_bytes > older.held_bytes + older.held_bytes / 4) return true;
    if (held_bytes == 0 && older.held_bytes > 0) return false;
    return alone || (!older.alone && wall_s() < older.wall_s());
  }
  [[nodiscard]] bool is_for(const std::string& device_model, int multiprocessors) const {
    return model == device_model && demand.multiprocessors == multiprocessors;
  }
};

/// A cache that cannot be used must not stop a batch: `warn` is told once, and it then holds nothing.
class ProfileCache {
 public:
  /// With `is_stored`, it is the user's: this host's file, and the profiles of other hosts that share the
  /// folder. Without, it starts empty and stays in memory.
  ProfileCache(bool is_stored, Progress warn);
  ProfileCache(const ProfileCache&) = delete;
  ProfileCache& operator=(const ProfileCache&) = delete;
  ~ProfileCache() { flush(); }

  /// One for each model of device that the job has run on.
  [[nodiscard]] std::vector<JobProfile> find(const std::string& key);

  /// The next `flush` writes the profile. False if there is no cache to take it.
  bool put(const std::string& key, const JobProfile& profile, std::vector<KernelTotal> kernels);
  /// Likewise, for kernels that were timed beside other jobs: they replace none that is there.
  void add_kernels(const std::string& model, int multiprocessors, std::vector<KernelTotal> kernels);
  void flush();

  /// The kernels that have run on that model of device.
  [[nodiscard]] std::vector<KernelProfile> kernel_profiles(const std::string& model, int multiprocessors);

 private:
  struct PendingKernels {
    std::string model;
    std::int64_t multiprocessors;
    std::vector<KernelTotal> kernels;
    bool replaces;
  };

  void read_other_hosts(const std::filesystem::path& folder);
  /// If `work` fails, it warns and closes the cache.
  void or_disable(const std::function<void()>& work);

  Progress warn_;
  std::optional<Database> database_;
  std::optional<Statement> find_;
  std::map<std::string, std::vector<JobProfile>> from_other_hosts_;
  std::vector<std::pair<std::string, JobProfile>> pending_profiles_;
  std::vector<PendingKernels> pending_kernels_;
};

}  // namespace fullwarp::jobs
