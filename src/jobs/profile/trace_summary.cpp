#include "jobs/profile/trace_summary.hpp"

#include <cxxabi.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <map>
#include <memory>
#include <tuple>

#include "base/units.hpp"

namespace fullwarp::jobs {
namespace {

constexpr std::size_t kSummarySlices = 96;
constexpr std::size_t kTopKernels = 10;

void add_slices(const Trace& trace, double start_s, TraceSummary& summary) {
  const double width_s = summary.wall_s / kSummarySlices;
  for (std::size_t i = 0; i < trace.slices.size(); ++i) {
    // In units of the summary's slices. What lies beyond the job's end, by a clock's error, goes into its
    // last.
    const double from = (trace.origin_s - start_s + static_cast<double>(i) * trace.slice_s) / width_s;
    const double begin = std::clamp(from, 0.0, kSummarySlices - 0.5);
    const double end = std::clamp(from + trace.slice_s / width_s, begin + 1e-9, 1.0 * kSummarySlices);
    for (auto target = static_cast<std::size_t>(begin); static_cast<double>(target) < end; ++target) {
      const auto edge = static_cast<double>(target);
      summary.slices[target].add(trace.slices[i],
                                 (std::min(end, edge + 1) - std::max(begin, edge)) / (end - begin));
    }
  }
}

/// Streams and processes overlap, so their summed times are cut down to the slice's length.
void fit_into(double seconds, Slice& slice) {
  for (double* time : {&slice.kernel_s, &slice.copy_s, &slice.busy_s}) *time = std::min(*time, seconds);
  slice.sm_s = std::min(slice.sm_s, slice.kernel_s);
  const double elastic_s = slice.wide_s + slice.narrow_s;
  if (elastic_s <= slice.kernel_s) return;
  const double kept = slice.kernel_s / elastic_s;
  slice.wide_s *= kept;
  slice.movable_s *= kept;
  slice.narrow_s *= kept;
  slice.square_s2 *= kept;
  slice.wide_work_s = std::min(slice.wide_work_s, slice.wide_s);
  slice.narrow_work_s = std::min(slice.narrow_work_s, slice.narrow_s);
  slice.dispatch_s = std::min(slice.dispatch_s, slice.kernel_s);
}

std::string bound_of(const TraceSummary& summary) {
  // What the host spends on a launch, and on a copy that it waits for.
  constexpr double kPerLaunchSeconds = 4e-6;
  constexpr double kPerCopySeconds = 8e-6;
  const Slice& total = summary.total;
  const double idle_s = summary.wall_s - total.busy_s;
  const double calls_s =
      std::min(idle_s, total.launches * kPerLaunchSeconds + total.copies * kPerCopySeconds);
  const std::array<std::pair<double, const char*>, 4> shares{{{idle_s - calls_s, "host"},
                                                              {total.kernel_s, "kernels"},
                                                              {total.copy_s, "copies"},
                                                              {calls_s, "launches"}}};
  return std::ranges::max(shares, {}, &std::pair<double, const char*>::first).second;
}

}  // namespace

TraceSummary summarize(std::span<const ProcessTrace> traces, double start_s, double end_s) {
  TraceSummary summary{.wall_s = std::max(end_s - start_s, 1e-6),
                       .slices = std::vector<Slice>(kSummarySlices)};
  std::map<std::tuple<std::string, std::int64_t, std::int64_t, std::int64_t>, KernelTotal> kernels;
  for (const ProcessTrace& process : traces) {
    add_slices(process.trace, start_s, summary);
    summary.copied_bytes += process.trace.copied_bytes;
    summary.untimed_launches += process.trace.untimed_launches;
    for (const KernelTotal& kernel : process.trace.kernels) {
      const auto [entry, is_new] =
          kernels.try_emplace({kernel.name, kernel.blocks, kernel.threads, kernel.shared_bytes}, kernel);
      entry->second.launches += is_new ? 0 : kernel.launches;
      entry->second.total_s += is_new ? 0 : kernel.total_s;
    }
  }
  for (Slice& slice : summary.slices) {
    fit_into(summary.wall_s / kSummarySlices, slice);
    summary.total.add(slice);
  }
  for (auto& [key, kernel] : kernels) summary.kernels.push_back(std::move(kernel));
  std::ranges::stable_sort(summary.kernels, std::greater(), &KernelTotal::total_s);
  return summary;
}

void describe_gpu_use(const TraceSummary& summary, records::Profile& record) {
  const Slice& total = summary.total;
  record.kernel_s = total.kernel_s;
  record.copy_s = total.copy_s;
  record.host_s = std::max(0.0, summary.wall_s - total.busy_s);
  if (total.kernel_s > 0) record.sm_use_percent = 100 * total.sm_s / total.kernel_s;
  record.gpu_share_percent = 100 * total.sm_s / summary.wall_s;
  record.copied_mib = to_mib(static_cast<std::size_t>(summary.copied_bytes));
  record.kernels = std::llround(total.launches);
  record.untimed_kernels = summary.untimed_launches;
  record.copies = std::llround(total.copies);
  record.bound = bound_of(summary);
  for (const KernelTotal& kernel :
       std::span(summary.kernels).first(std::min(kTopKernels, summary.kernels.size()))) {
    record.top_kernels.push_back({readable_name(kernel.name), kernel.launches, kernel.total_s, kernel.blocks,
                                  kernel.threads, 100 * std::min(1.0, kernel.waves)});
  }
}

std::string readable_name(const std::string& kernel) {
  // Without the prefix, a kernel named "f" would be taken for the type float.
  if (!kernel.starts_with("_Z")) return kernel;
  const std::unique_ptr<char, void (*)(void*)> name(
      ::abi::__cxa_demangle(kernel.c_str(), nullptr, nullptr, nullptr), std::free);
  return name ? name.get() : kernel;
}

}  // namespace fullwarp::jobs
