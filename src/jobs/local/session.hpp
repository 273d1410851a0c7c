#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "jobs/local/reporter.hpp"
#include "jobs/local/runner.hpp"
#include "jobs/machine/topology.hpp"
#include "jobs/profile/profile_cache.hpp"
#include "jobs/queue/job.hpp"

namespace fullwarp::jobs {

/// What flags say. `policy` and `partitions` override a file's; `timeout` and `memory_bytes` are for the jobs
/// that have none.
struct Settings {
  std::vector<std::string> devices{};
  std::optional<Policy> policy{};
  std::optional<Partitions> partitions{};
  std::optional<int> slots{};
  std::optional<Seconds> timeout{};
  std::optional<std::size_t> memory_bytes{};
};

struct NamedBatch {
  std::string name;
  Batch batch;
};

/// What `run` and `profile` do. Each says whether every job succeeded, and throws `Interrupted` once the jobs
/// are gone.
class Session {
 public:
  /// Without `keeps_profiles`, the user's cache is left alone.
  Session(Settings settings, Listeners listeners, bool keeps_profiles = true);

  /// Throws `InvalidInput` if the batch could not run here, before anything is started or written.
  const Workload& check(const Batch& batch);

  /// After `check`, `batch` must be the one that was checked last. Without a journal, it cannot be resumed.
  bool run(const Batch& batch, Journal* journal, const RunOptions& options, Recorder& recorder);
  /// Those of its jobs that `options.source` gives. It returns after a signal too.
  void run_part(const Batch& batch, RunOptions options, Recorder& recorder);
  /// One job at a time, each traced.
  bool profile(Batch batch, LaunchOptions options, const std::optional<std::string>& timeline,
               Recorder& recorder);
  bool compare_policies(const Batch& batch, const RunOptions& options, Recorder& recorder);
  /// A plan without a policy of its own starts everything at once, under MPS where that is safe.
  bool compare_plans(const std::vector<NamedBatch>& plans, const RunOptions& options, Recorder& recorder);

  [[nodiscard]] const Topology& topology() const { return topology_; }

 private:
  [[nodiscard]] Batch with_settings(Batch batch) const;
  /// One of several runs, or another that is not to be resumed.
  bool run_once(const Batch& batch, std::optional<int> slots, RunOptions options, Reporter& reporter);
  bool play(Workload& workload, Journal& journal, const RunOptions& options, Reporter& reporter);

  Settings settings_;
  Listeners listeners_;
  Topology topology_;
  ProfileCache cache_;
  /// What `check` has made, for `run`.
  std::optional<Workload> checked_;
};

}  // namespace fullwarp::jobs
