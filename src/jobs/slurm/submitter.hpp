#pragma once

#include <filesystem>

#include "jobs/queue/job_files.hpp"
#include "jobs/slurm/worker.hpp"
#include "slurm/slurm.hpp"

namespace fullwarp::jobs {

struct BatchRequest {
  BatchFile file;
  Batch batch;
  /// The folder that its local journal would have.
  std::filesystem::path journal;
  BatchSettings settings;
  std::size_t most_allocations = 1;
  RunOptions run;
  bool logs_were_chosen = false;
};

/// Submits allocations for a batch, requeues the jobs of those that are lost, and gathers the records. It
/// returns when the batch is over or a signal has come. After SIGHUP alone, the allocations go on.
[[nodiscard]] records::Batch submit_batch(const BatchRequest& request, const slurm::Slurm& slurm,
                                          const WorkerOptions& worker, bool has_live_allocations,
                                          Reporter& reporter);

}  // namespace fullwarp::jobs
