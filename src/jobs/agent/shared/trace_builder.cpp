#include "jobs/agent/shared/trace_builder.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

#include "jobs/agent/shared/launch_cost.hpp"

namespace fullwarp::jobs {
namespace {

constexpr double kNanosecond = 1e-9;
constexpr std::int64_t kFirstSliceNs = 4'000'000;
constexpr std::size_t kMostSlices = 256;
// A program whose shapes never repeat must not make the trace grow without end.
constexpr std::size_t kMostShapes = 20'000;
constexpr const char* kOtherKernels = "(further kernels)";

}  // namespace

TraceBuilder::TraceBuilder(const SmLimits& limits, std::int64_t origin_ns)
    : limits_(limits), origin_ns_(origin_ns), slice_ns_(kFirstSliceNs) {
  trace_.origin_s = static_cast<double>(origin_ns) * kNanosecond;
  trace_.slice_s = static_cast<double>(slice_ns_) * kNanosecond;
}

std::size_t TraceBuilder::KernelShapeHash::operator()(const KernelShape& key) const {
  return std::hash<const void*>()(key.name) ^
         static_cast<std::size_t>(key.shape.blocks * 1031 + key.shape.threads);
}

std::uint32_t TraceBuilder::kernel_number(const char* name, const LaunchShape& shape) {
  KernelShape key{name, shape};
  if (const auto known = numbers_.find(key); known != numbers_.end()) return known->second;
  double filled = waves(shape, limits_);
  if (numbers_.size() >= kMostShapes) {
    // They are kept apart by the share of the device that they fill, so that SM use stays right.
    constexpr double kSteps = 32;
    const auto step = static_cast<std::int64_t>(std::round(std::min(filled, kSteps) * kSteps));
    key = {kOtherKernels, {.blocks = step}};
    filled = static_cast<double>(step) / kSteps;
  }
  const auto [entry, is_new] = numbers_.emplace(key, static_cast<std::uint32_t>(trace_.kernels.size()));
  if (is_new) {
    const LaunchShape shown = key.name == kOtherKernels ? LaunchShape() : shape;
    trace_.kernels.push_back({.name = key.name,
                              .blocks = shown.blocks,
                              .threads = shown.threads,
                              .registers = shown.registers,
                              .shared_bytes = shown.shared_bytes,
                              .waves = filled,
                              .is_unmovable = shown.is_unmovable});
  }
  return entry->second;
}

std::int64_t TraceBuilder::BusyInterval::extend(const TraceEvent& event) {
  if (event.end_ns <= from) return event.start_ns;
  if (event.start_ns > to) from = event.start_ns;
  const std::int64_t start = std::clamp(to, event.start_ns, event.end_ns);
  to = std::max(to, event.end_ns);
  return start;
}

Slice& TraceBuilder::slice_at(std::int64_t time_ns) {
  std::vector<Slice>& slices = trace_.slices;
  const auto index = [&] {
    return static_cast<std::size_t>(std::max<std::int64_t>(0, time_ns - origin_ns_) / slice_ns_);
  };
  while (index() >= kMostSlices) {
    std::vector<Slice> halved((slices.size() + 1) / 2);
    for (std::size_t i = 0; i < slices.size(); ++i) halved[i / 2].add(slices[i]);
    slices = std::move(halved);
    slice_ns_ *= 2;
    trace_.slice_s *= 2;
  }
  if (index() >= slices.size()) slices.resize(index() + 1);
  return slices[index()];
}

void TraceBuilder::spread(const Slice& work, std::int64_t from_ns, std::int64_t to_ns) {
  if (to_ns <= from_ns) slice_at(from_ns).add(work);
  const auto length = static_cast<double>(to_ns - from_ns);
  while (from_ns < to_ns) {
    Slice& slice = slice_at(from_ns);
    const std::int64_t passed = std::max<std::int64_t>(0, from_ns - origin_ns_) / slice_ns_;
    const std::int64_t until = std::min(to_ns, origin_ns_ + (passed + 1) * slice_ns_);
    slice.add(work, static_cast<double>(until - from_ns) / length);
    from_ns = until;
  }
}

void TraceBuilder::add(const TraceEvent& event) {
  const auto until_its_end = [&](std::int64_t from_ns) {
    return static_cast<double>(event.end_ns - from_ns) * kNanosecond;
  };
  Slice work{.copies = 1};
  if (event.kernel == TraceEvent::kCopy) {
    work.copy_s = until_its_end(copies_.extend(event));
  } else {
    KernelTotal& kernel = trace_.kernels.at(event.kernel);
    work = cost_of_launch(kernel, until_its_end(event.start_ns), limits_);
    kernel.launches += 1;
    kernel.total_s += work.kernel_s;
    summed_s_ += work.kernel_s;
    work.kernel_s = until_its_end(kernels_.extend(event));
    covered_s_ += work.kernel_s;
  }
  work.busy_s = until_its_end(either_.extend(event));
  spread(work, event.start_ns, event.end_ns);
}

void TraceBuilder::add_untimed(std::uint32_t kernel, std::int64_t launches, std::int64_t from_ns,
                               std::int64_t to_ns) {
  KernelTotal& total = trace_.kernels.at(kernel);
  const double mean_s = total.total_s / static_cast<double>(total.launches);
  Slice work;
  work.add(cost_of_launch(total, mean_s, limits_), static_cast<double>(launches));
  total.launches += launches;
  total.total_s += work.kernel_s;
  trace_.untimed_launches += launches;
  if (summed_s_ > 0) work.kernel_s *= covered_s_ / summed_s_;
  work.busy_s = work.kernel_s;
  spread(work, from_ns, std::max(to_ns, from_ns + static_cast<std::int64_t>(work.kernel_s / kNanosecond)));
}

void TraceBuilder::add(std::span<TraceEvent> events) {
  if (!std::ranges::is_sorted(events, {}, &TraceEvent::start_ns))
    std::ranges::sort(events, {}, &TraceEvent::start_ns);
  for (const TraceEvent& event : events) add(event);
}

}  // namespace fullwarp::jobs
