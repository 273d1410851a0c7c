#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <unordered_map>

#include "jobs/agent/shared/launch_cost.hpp"
#include "jobs/agent/shared/trace.hpp"

namespace fullwarp::jobs {

/// Folds a process's kernels and copies into a `Trace`.
class TraceBuilder {
 public:
  TraceBuilder(const SmLimits& limits, std::int64_t origin_ns);

  /// The number that stands for this kernel in a `TraceEvent`. `name` must outlive the builder.
  [[nodiscard]] std::uint32_t kernel_number(const char* name, const LaunchShape& shape);
  void add_copied_bytes(std::int64_t bytes) { trace_.copied_bytes += bytes; }

  /// Sorts them. Batches may come in any order, but overlap is seen only with the latest work before.
  void add(std::span<TraceEvent> events);

  /// Launches between those two times that were only counted, of a kernel that has been timed before.
  void add_untimed(std::uint32_t kernel, std::int64_t launches, std::int64_t from_ns, std::int64_t to_ns);

  [[nodiscard]] const Trace& trace() const { return trace_; }

 private:
  struct KernelShape {
    const char* name;
    LaunchShape shape;

    friend bool operator==(const KernelShape&, const KernelShape&) = default;
  };
  struct KernelShapeHash {
    std::size_t operator()(const KernelShape& key) const;
  };

  /// The latest unbroken stretch of one kind of work.
  struct BusyInterval {
    std::int64_t from = 0, to = 0;

    /// Where the part of the event that is not yet covered starts.
    [[nodiscard]] std::int64_t extend(const TraceEvent& event);
  };

  void add(const TraceEvent& event);
  [[nodiscard]] Slice& slice_at(std::int64_t time_ns);
  void spread(const Slice& work, std::int64_t from_ns, std::int64_t to_ns);

  SmLimits limits_;
  std::int64_t origin_ns_;
  std::int64_t slice_ns_;
  Trace trace_;
  std::unordered_map<KernelShape, std::uint32_t, KernelShapeHash> numbers_;
  BusyInterval kernels_, copies_, either_;
  /// Of the timed kernels: their times summed, and with overlaps counted once.
  double summed_s_ = 0, covered_s_ = 0;
};

}  // namespace fullwarp::jobs
