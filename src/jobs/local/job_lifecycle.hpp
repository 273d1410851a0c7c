#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "jobs/local/attempt.hpp"
#include "jobs/local/reporter.hpp"
#include "jobs/local/runner.hpp"

namespace fullwarp::jobs {

/// The attempts that a job got without using up a retry, and what they require of the next.
struct FreeRetries {
  int count = 0;
  bool runs_alone = false, avoids_mps = false;
};

/// Enters the start and end of each attempt in the queue, the journal and the results, and decides on
/// retries.
class JobLifecycle {
 public:
  /// Attempts keep their files under `folder`. Records count their times from `origin_s`.
  JobLifecycle(JobQueue& queue, const RunOptions& options, std::filesystem::path folder, double origin_s,
               Reporter& reporter);

  /// Forgets the earlier run.
  void start_anew();
  /// Records the jobs that the earlier run finished. Those whose attempts it left behind count as running.
  void resume();

  /// Called before the attempt starts, so that no job ever runs that the journal does not know of.
  void begin_attempt(JobId job, const std::string& device_uuid, records::Job record);
  /// Ends the job, or queues it for another attempt.
  void end_attempt(JobId job, const AttemptOutcome& outcome);
  void cancel_queued();

  [[nodiscard]] std::filesystem::path attempt_folder(JobId job) const {
    return Journal::attempt_folder(folder_, (*queue_)[job].key);
  }
  [[nodiscard]] FreeRetries free_retries(JobId job) const;

 private:
  void load_journal();
  void save(JobId job);
  /// Stores and records the end of the job, and of the jobs that are skipped as a result.
  void publish(JobId job, records::Job record);

  JobQueue* queue_;
  const RunOptions* options_;
  std::filesystem::path folder_;
  double origin_s_;
  Reporter* reporter_;
  /// Null if there is none to write.
  Journal* writable_journal_;
  std::map<JobId, FreeRetries> free_retries_;
};

}  // namespace fullwarp::jobs
