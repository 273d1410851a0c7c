#include "compare/results/results.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "compare/results/records.hpp"
#include "measure/timing.hpp"

namespace fullwarp::compare {

using namespace measure;

namespace {

double between_runs_of(const records::Variant& v) {
  // A CUDA context takes more; a desktop's own use wanders by less.
  constexpr double kLeastGpuUseMib = 32;
  const bool is_printed = v.metric != records::kWallTime;
  // What a program prints leaves its own start out. One that never moves is no timing at all.
  if (is_printed && (v.usage.peak_gpu_mib >= kLeastGpuUseMib || v.min == v.max)) return between_runs::kGpu;
  const Milliseconds sampled(v.usage.wall_ms.value_or(0) * static_cast<double>(v.runs.value_or(0)));
  return std::min(between_runs::kHost, between_host_runs(sampled));
}

}  // namespace

std::vector<StoredFigure> stored_figures(const Run& run) {
  std::vector<StoredFigure> figures;
  for (const records::Variant& v : run.all<records::Variant>()) {
    if (v.status == records::status::kSkip) continue;
    StoredFigure figure{
        .name = v.metric ? v.name + ", " + *v.metric : v.name,
        .unit = v.unit,
        .higher_is_better = v.higher_is_better.value_or(false),
        .between_runs = between_runs_of(v),
        .context = {{"command", v.command.value_or("")}, {"environment", join(v.environment, " ")}},
        .sm_clock_mhz = v.usage.sm_clock_mhz,
        .origin = "variant " + v.name,
        .is_whole_origin = !v.metric && !v.median,
        .looks_for_other_programs = true};
    if (v.usage.other_processes > 0) figure.warnings.emplace_back(records::warning::kShared);
    figures.push_back(with_value(figure, v.median, {v.median_low, v.median_high, v.min, v.max, v.runs}));
  }
  return figures;
}

}  // namespace fullwarp::compare
