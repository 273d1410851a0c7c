#include "compare/drift.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "measure/statistics.hpp"

namespace fullwarp::compare {
namespace {

constexpr double kSteadyWithin = 0.02;
/// Three values in each third.
constexpr std::size_t kLongSeries = 9;

bool only_one_way(std::span<const double> values) {
  return std::ranges::is_sorted(values) || std::ranges::is_sorted(values, std::greater());
}

}  // namespace

bool has_settled(std::span<const double> warm_up) {
  const std::size_t count = warm_up.size();
  if (count >= kLongSeries) return !changes_level(warm_up.last(std::max(kLongSeries, count / 2)));
  if (count < 2) return false;
  // Warming moves a figure one way; noise turns it back.
  const double step = warm_up[count - 1] - warm_up[count - 2];
  const bool turned = count > 2 && step * (warm_up[count - 2] - warm_up[count - 3]) < 0;
  return turned || std::abs(step) <= kSteadyWithin * warm_up.back();
}

bool continues_trend(std::span<const double> warm_up, std::span<const double> values) {
  constexpr double kFarBeyondNoise = 0.1;
  if (warm_up.empty() || values.size() < 3 || values.size() >= kLongSeries) return false;
  std::vector<double> all{warm_up.back()};
  all.insert(all.end(), values.begin(), values.end());
  return only_one_way(all) && std::abs(values.back() / values.front() - 1) > kFarBeyondNoise;
}

bool changes_level(std::span<const double> values) {
  const std::size_t count = values.size();
  if (count < 4) return false;
  // The usual step from one run to the next tells the noise, whatever the level does.
  std::vector<double> steps;
  for (std::size_t i = 1; i < count; ++i) steps.push_back(std::abs(values[i] - values[i - 1]));
  const double step = measure::median(steps);
  const auto early = values.first(std::max<std::size_t>(2, count / 3));
  const auto late = values.last(early.size());
  // With two values at each end, one outlier would move a median: take the gap between the ends.
  const double change = count >= kLongSeries ? std::abs(measure::median(early) - measure::median(late))
                                             : std::max(std::ranges::min(early) - std::ranges::max(late),
                                                        std::ranges::min(late) - std::ranges::max(early));
  // About four standard errors of the difference of two medians.
  const double noise = 7 * step / std::sqrt(static_cast<double>(early.size()));
  return change > kSteadyWithin * measure::median(late) &&
         ((count > 5 && only_one_way(values)) || change > noise);
}

}  // namespace fullwarp::compare
