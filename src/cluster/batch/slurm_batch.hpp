#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "cluster/batch/worker.hpp"
#include "cluster/slurm.hpp"
#include "core/descriptor.hpp"
#include "share/jobs/job_files.hpp"

namespace fullwarp::cluster {

struct BatchRequest {
  share::BatchFile file;
  share::Batch batch;
  /// The folder that its local journal would have.
  std::filesystem::path journal;
  share::Settings settings;
  std::size_t most_allocations = 1;
  bool resume = false, retry_failed = false;
  /// A resumed batch keeps its earlier folder, unless this one was chosen.
  std::filesystem::path logs;
  bool logs_were_chosen = false;
  std::string fullwarp;
};

/// `run --slurm`.
class SlurmBatch {
 public:
  /// It submits nothing. Throws `InvalidInput` if that would clash with an earlier run that still goes on.
  SlurmBatch(BatchRequest request, SbatchOptions options);

  /// Says whether every job succeeded. Throws `Interrupted` once the allocations are cancelled.
  [[nodiscard]] bool run(Recorder& recorder, const share::Listeners& listeners);

  /// A resumed batch's logs go where they went before, unless a folder was chosen.
  [[nodiscard]] bool keeps_earlier_logs() const {
    return request_.resume && earlier_ && !request_.logs_were_chosen;
  }

  /// Before a batch runs here, and not on Slurm. Throws `InvalidInput` if that would repeat an earlier run's
  /// jobs unasked; and otherwise forgets that run, unless this one `is_dry`.
  static void make_way(const std::filesystem::path& journal, bool resume, bool is_dry);

 private:
  /// Names the current spool. A stored format.
  struct Head {
    std::int64_t version = 1;
    std::string name, logs, jobs_digest;

    static void fields(auto& self, auto field) {
      field("version", self.version);
      field("name", self.name);
      field("logs", self.logs);
      field("jobs_digest", self.jobs_digest);
    }
  };

  [[nodiscard]] static std::optional<Head> read_head(const std::filesystem::path& folder);

  BatchRequest request_;
  SbatchOptions options_;
  std::filesystem::path folder_;
  Descriptor lock_;
  std::optional<Head> earlier_;
};

}  // namespace fullwarp::cluster
