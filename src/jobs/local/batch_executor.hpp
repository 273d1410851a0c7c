#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "jobs/local/runner.hpp"

namespace fullwarp::jobs {

/// From the flags. `policy` and `partitions` override a file's; `timeout` and `memory_bytes` are for the jobs
/// that have none.
struct BatchSettings {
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
class BatchExecutor {
 public:
  /// Without `keeps_profiles`, the user's cache is left alone.
  BatchExecutor(BatchSettings settings, Listeners listeners, bool keeps_profiles = true);

  /// Queues the batch. Throws `InvalidInput` if it could not run here, before anything is started or written.
  [[nodiscard]] std::unique_ptr<ResourceModel> prepare(const Batch& batch);

  /// With a source in `options`, it returns after a signal too.
  bool run(ResourceModel& prepared, const RunOptions& options, Recorder& recorder);
  /// One job at a time, each traced.
  bool profile(Batch batch, LaunchOptions options, const std::optional<std::string>& timeline,
               Recorder& recorder);
  bool compare_policies(const Batch& batch, const RunOptions& options, Recorder& recorder);
  /// A plan without a policy of its own starts everything at once, under MPS where that is safe.
  bool compare_plans(const std::vector<NamedBatch>& plans, const RunOptions& options, Recorder& recorder);

  [[nodiscard]] const Topology& topology() const { return topology_; }

 private:
  [[nodiscard]] Batch with_settings(Batch batch) const;
  /// One run of a comparison.
  bool run_as(const std::string& label, const Batch& batch, std::optional<int> slots, RunOptions options,
              Reporter& reporter);

  BatchSettings settings_;
  Listeners listeners_;
  Topology topology_;
  ProfileCache cache_;
};

}  // namespace fullwarp::jobs
