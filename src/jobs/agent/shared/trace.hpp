#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace fullwarp::jobs {

/// The launches of one kernel in one shape.
struct KernelTotal {
  std::string name;
  std::int64_t blocks = 0, threads = 0, registers = 0, shared_bytes = 0;
  double waves = 0;
  std::int64_t launches = 0;
  double total_s = 0;
  /// As in `LaunchShape`.
  bool is_unmovable = false;

  static void fields(auto& self, auto field) {
    field("name", self.name);
    field("blocks", self.blocks);
    field("threads", self.threads);
    field("registers", self.registers);
    field("shared_bytes", self.shared_bytes);
    field("waves", self.waves);
    field("launches", self.launches);
    field("total_s", self.total_s);
    field("is_pinned", self.is_unmovable);
  }
};

/// What the GPU did for a job in one stretch of time. Work that overlaps counts once.
struct Slice {
  double kernel_s = 0, copy_s = 0;
  /// With a kernel or a copy.
  double busy_s = 0;
  /// Kernel time, weighted by the share of the device that each launch fills.
  double sm_s = 0;
  /// Kernel time beyond each launch's fixed part, for kernels that fill the device and for those that do not.
  double wide_s = 0, narrow_s = 0;
  /// How long the same work would take if it were spread evenly over the whole device.
  double wide_work_s = 0, narrow_work_s = 0;
  /// The sum of each launch's time squared, which says how long another job's launch waits for one.
  double square_s2 = 0;
  /// The time of the one unit that hands blocks to multiprocessors.
  double dispatch_s = 0;
  double launches = 0, copies = 0;
  /// The part of `wide_s` that is in kernels which steering would move.
  double movable_s = 0;

  void add(const Slice& other, double weight = 1) {
    kernel_s += weight * other.kernel_s;
    copy_s += weight * other.copy_s;
    busy_s += weight * other.busy_s;
    sm_s += weight * other.sm_s;
    wide_s += weight * other.wide_s;
    narrow_s += weight * other.narrow_s;
    wide_work_s += weight * other.wide_work_s;
    narrow_work_s += weight * other.narrow_work_s;
    square_s2 += weight * other.square_s2;
    dispatch_s += weight * other.dispatch_s;
    launches += weight * other.launches;
    copies += weight * other.copies;
    movable_s += weight * other.movable_s;
  }

  static void fields(auto& self, auto field) {
    field("kernel_s", self.kernel_s);
    field("copy_s", self.copy_s);
    field("busy_s", self.busy_s);
    field("sm_s", self.sm_s);
    field("wide_s", self.wide_s);
    field("narrow_s", self.narrow_s);
    field("wide_work_s", self.wide_work_s);
    field("narrow_work_s", self.narrow_work_s);
    field("square_s2", self.square_s2);
    field("dispatch_s", self.dispatch_s);
    field("launches", self.launches);
    field("copies", self.copies);
    field("movable_s", self.movable_s);
  }
};

/// One process's use of the GPU. It stays small however long the process runs.
struct Trace {
  /// On CLOCK_MONOTONIC.
  double origin_s = 0;
  double slice_s = 0;
  std::vector<Slice> slices;
  std::vector<KernelTotal> kernels;
  std::int64_t copied_bytes = 0;
  /// Launches that were counted but not timed. Each is taken to last as long as its kernel's timed ones.
  std::int64_t untimed_launches = 0;

  static void fields(auto& self, auto field) {
    field("origin_s", self.origin_s);
    field("slice_s", self.slice_s);
    field("slices", self.slices);
    field("kernels", self.kernels);
    field("copied_bytes", self.copied_bytes);
    field("untimed_launches", self.untimed_launches);
  }
};

/// One kernel or copy, as a timeline's file holds it.
struct TraceEvent {
  static constexpr std::uint32_t kCopy = UINT32_MAX;

  /// On CLOCK_MONOTONIC.
  std::int64_t start_ns = 0, end_ns = 0;
  /// Its place in `Trace::kernels`, or `kCopy`.
  std::uint32_t kernel = kCopy;
  std::uint32_t stream = 0;
};

}  // namespace fullwarp::jobs
