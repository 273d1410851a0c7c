#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/progress.hpp"
#include "jobs/agent/shared/kernel_profile.hpp"
#include "jobs/profile/profile.hpp"
#include "jobs/store/database.hpp"

namespace fullwarp::jobs {

/// A cache that cannot be used must not stop a batch: `warn` is told once, and it then holds nothing.
class ProfileCache {
 public:
  static constexpr const char* kInMemory = ":memory:";

  /// The user's: this host's file, and what other hosts that share the folder have found.
  explicit ProfileCache(Progress warn);
  ProfileCache(const std::filesystem::path& path, Progress warn);
  ProfileCache(const ProfileCache&) = delete;
  ProfileCache& operator=(const ProfileCache&) = delete;
  ~ProfileCache() { flush(); }

  /// One for each model of device that the job has run on.
  [[nodiscard]] std::vector<Profile> find(const std::string& key);

  /// It is written by the next `flush`. False if there is no cache to take it.
  bool put(const std::string& key, const Profile& profile, std::vector<KernelTotal> kernels);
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

  void open(const std::filesystem::path& path);
  void read_other_hosts(const std::filesystem::path& folder);
  /// If `work` fails, it warns and closes the cache.
  void or_disable(const std::function<void()>& work);

  Progress warn_;
  std::optional<Database> database_;
  std::optional<Statement> find_;
  std::map<std::string, std::vector<Profile>> from_other_hosts_;
  std::vector<std::pair<std::string, Profile>> pending_profiles_;
  std::vector<PendingKernels> pending_kernels_;
};

}  // namespace fullwarp::jobs
