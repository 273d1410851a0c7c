#pragma once

#include <cstddef>
#include <vector>

#include "jobs/queue/job_queue.hpp"

namespace fullwarp::jobs {

/// Shares a queue among several runners. The source enters what the others do into this runner's queue, and
/// decides when this runner's jobs count as ended there. Retries are the runner's own business.
class JobSource {
 public:
  virtual ~JobSource() = default;

  /// Called a few times a second.
  virtual void refresh() = 0;
  /// The jobs that this runner may try to start now: its own retries, and up to `most` others.
  [[nodiscard]] virtual std::vector<JobId> offer(std::size_t most) const = 0;
  /// False if another runner was first.
  [[nodiscard]] virtual bool claim(JobId job) = 0;
  /// The record's times count from `origin_s`, on CLOCK_MONOTONIC.
  virtual void end(JobId job, records::Job record, double origin_s) = 0;
  /// Whether all claimed jobs have ended, and the runner should wait for no more.
  [[nodiscard]] virtual bool is_done() const = 0;
};

}  // namespace fullwarp::jobs
