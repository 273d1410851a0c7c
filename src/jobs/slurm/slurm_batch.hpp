#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "base/descriptor.hpp"
#include "jobs/slurm/events.hpp"
#include "jobs/slurm/submitter.hpp"

namespace fullwarp::jobs {

/// `run --slurm`.
class SlurmBatch {
 public:
  /// It submits nothing. Throws `InvalidInput` if that would clash with an earlier run that still goes on, or
  /// erase the progress of one that is unfinished.
  SlurmBatch(BatchRequest request, slurm::SbatchOptions options, const Progress& on_note);

  /// Says whether every job succeeded. Throws `Interrupted` once the allocations are cancelled.
  [[nodiscard]] bool run(Recorder& recorder, const Listeners& listeners);

  /// A resumed batch's logs go where they went before, unless a folder was chosen.
  [[nodiscard]] bool keeps_earlier_logs() const { return earlier_ && !request_.logs_were_chosen; }

  /// Before a batch runs here, and not on Slurm. Throws `InvalidInput` if that would repeat an earlier run's
  /// jobs unasked; and otherwise forgets that run, unless this one is dry.
  static void clear_for_local_run(const std::filesystem::path& journal, const std::string& source,
                                  const RunOptions& options, const Progress& on_note);

 private:
  BatchRequest request_;
  slurm::SbatchOptions options_;
  std::filesystem::path folder_;
  Descriptor lock_;
  /// Of the run that is resumed, if there is one.
  std::optional<SpoolHead> earlier_;
  bool has_live_allocations_ = false;
};

}  // namespace fullwarp::jobs
