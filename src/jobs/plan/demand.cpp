#include "jobs/plan/demand.hpp"

#include <algorithm>
#include <cmath>

#include "jobs/plan/interference.hpp"

namespace fullwarp::jobs {
namespace {

constexpr std::size_t kMostPhases = 6;
// Two phases stay apart if merging them would misplace more than this share of the job's time.
constexpr double kWorthAPhase = 0.015;

DemandPhase merged(const DemandPhase& first, const DemandPhase& second) {
  DemandPhase both{.seconds = first.seconds + second.seconds};
  both.rate.add(first.rate, first.seconds / both.seconds);
  both.rate.add(second.rate, second.seconds / both.seconds);
  return both;
}

double misplaced_by_merging(const DemandPhase& first, const DemandPhase& second) {
  constexpr double kLaunchSeconds = 5e-6;
  const Slice& a = first.rate;
  const Slice& b = second.rate;
  const double difference = std::abs(a.wide_s - b.wide_s) + std::abs(a.narrow_s - b.narrow_s) +
                            std::abs(a.copy_s - b.copy_s) +
                            kLaunchSeconds * std::abs(a.launches - b.launches);
  return difference * first.seconds * second.seconds / (first.seconds + second.seconds);
}

void merge_alike(std::vector<DemandPhase>& phases, double seconds) {
  while (phases.size() > 1) {
    const auto cost = [&](std::size_t i) { return misplaced_by_merging(phases[i], phases[i + 1]); };
    std::size_t best = 0;
    for (std::size_t i = 1; i + 1 < phases.size(); ++i) best = cost(i) < cost(best) ? i : best;
    if (phases.size() <= kMostPhases && cost(best) > kWorthAPhase * seconds) return;
    phases[best] = merged(phases[best], phases[best + 1]);
    phases.erase(phases.begin() + static_cast<std::ptrdiff_t>(best) + 1);
  }
}

}  // namespace

Demand make_demand(std::span<const Slice> slices, double seconds, int multiprocessors) {
  constexpr double kShortest = 1e-4;
  seconds = std::max(seconds, kShortest);
  Demand demand{.mean = {.seconds = seconds}, .multiprocessors = multiprocessors};
  const auto first_busy = std::ranges::find_if(slices, [](const Slice& slice) { return slice.busy_s > 0; });
  if (first_busy == slices.end()) {
    demand.phases = {demand.mean};
    return demand;
  }

  const double slice_s = seconds / static_cast<double>(slices.size());
  for (const Slice& slice : std::span(first_busy, slices.end())) {
    demand.phases.emplace_back(slice_s).rate.add(slice, 1 / slice_s);
    demand.mean.rate.add(slice, 1 / seconds);
  }
  merge_alike(demand.phases, seconds);
  const double lead_s = slice_s * static_cast<double>(first_busy - slices.begin());
  const double setup_s = std::min(lead_s, kSetupSeconds);
  if (setup_s > 0) demand.phases.insert(demand.phases.begin(), {.seconds = setup_s, .is_setup = true});
  if (lead_s > setup_s) demand.phases.insert(demand.phases.begin(), {.seconds = lead_s - setup_s});
  return demand;
}

}  // namespace fullwarp::jobs
