#pragma once

#include <cstddef>
#include <vector>

#include "jobs/results/records.hpp"

namespace fullwarp::jobs {

/// Where a runner gets its jobs when it is one of several that work through a batch. The source keeps the
/// dependencies, and the runner the retries.
class JobSource {
 public:
  virtual ~JobSource() = default;

  /// A few times a second.
  virtual void refresh() = 0;
  /// Up to `most` jobs that this runner may try to start now.
  [[nodiscard]] virtual std::vector<std::size_t> offer(std::size_t most) const = 0;
  /// False if another was first.
  [[nodiscard]] virtual bool claim(std::size_t job) = 0;
  /// The record's times are from `origin_s`, on CLOCK_MONOTONIC.
  virtual void close(std::size_t job, records::Job record, double origin_s) = 0;
  /// Nothing that it has claimed is left, and it should wait for no more.
  [[nodiscard]] virtual bool is_spent() const = 0;
};

}  // namespace fullwarp::jobs
