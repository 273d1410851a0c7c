#include "measure/verdict.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "base/names.hpp"

namespace fullwarp::measure {
namespace {

constexpr auto kResults = std::to_array<Named<Result>>({{"better", Result::better},
                                                        {"worse", Result::worse},
                                                        {"same", Result::same},
                                                        {"inconclusive", Result::inconclusive}});

// We promise 5%. A trimmed mean follows Student's t only roughly, so we aim at half of that.
constexpr double kNominalError = 0.025;

/// How many standard errors an interval needs to hold at every sample size at once. It inverts the t-test's
/// mixture martingale (Lai 1976), whose prior on the effect here has a deviation of twice the noise.
double always_valid_quantile(double degrees_of_freedom, double error_rate) {
  constexpr double kPriorPrecision = 0.25;
  const double count = degrees_of_freedom + 1;
  const double shrink = kPriorPrecision / (count + kPriorPrecision);
  const double explained = -std::expm1(std::log(error_rate * error_rate * shrink) / count) / (1 - shrink);
  return explained < 1 ? std::sqrt(degrees_of_freedom * explained / (1 - explained)) : INFINITY;
}

std::optional<double> half_width(const LogEstimate& ratio, const Criteria& criteria) {
  if (ratio.degrees_of_freedom <= 0) return std::nullopt;
  const double error_rate = kNominalError / criteria.verdicts;
  const double width =
      ratio.error * (criteria.looked_repeatedly ? always_valid_quantile(ratio.degrees_of_freedom, error_rate)
                                                : student_quantile(ratio.degrees_of_freedom, error_rate));
  return std::isfinite(std::exp(std::abs(ratio.value) + width)) ? std::optional(width) : std::nullopt;
}

}  // namespace

std::string name_of(Result result) { return name_in(kResults, result); }
Result parse_result(std::string_view text) { return value_in(kResults, "result", text); }

LogEstimate paired_ratio(std::span<const double> a, std::span<const double> b) {
  std::vector<double> logs(std::min(a.size(), b.size()));
  for (std::size_t i = 0; i < logs.size(); ++i) logs[i] = std::log(b[i]) - std::log(a[i]);
  std::ranges::sort(logs);
  const std::size_t cut = logs.size() / 5;
  const auto kept = std::span(logs).subspan(cut, logs.size() - 2 * cut);
  const double centre = mean_of(kept);
  const auto count = static_cast<double>(kept.size());
  // Two coarse figures agree by chance too often.
  if (kept.size() < (logs.front() == logs.back() ? 3 : 2)) return {.value = centre};

  // Tukey and McLaughlin's standard error: the trimmed values count as if they lay at the edges. Where all
  // the others tie, that would claim a certainty which the data denies.
  if (kept.front() != kept.back()) {
    for (double& value : logs) value = std::clamp(value, kept.front(), kept.back());
  }
  const double mean = mean_of(logs);
  double squares = 0;
  for (const double value : logs) squares += (value - mean) * (value - mean);
  return {centre, std::sqrt(squares / (count * (count - 1))), count - 1};
}

LogEstimate unpaired_ratio(const LogEstimate& a, const LogEstimate& b) {
  LogEstimate ratio{b.value - a.value, std::hypot(a.error, b.error),
                    std::min(a.degrees_of_freedom, b.degrees_of_freedom)};
  if (ratio.degrees_of_freedom > 0 && ratio.error > 0) {
    const auto share = [&](const LogEstimate& side) {
      return std::pow(side.error / ratio.error, 4) / side.degrees_of_freedom;
    };
    ratio.degrees_of_freedom = 1 / (share(a) + share(b));  // Welch
  }
  return ratio;
}

bool is_informative(const Range& interval) {
  constexpr double kWidest = 10;
  return interval.low > 0 && interval.high / interval.low <= kWidest;
}

Verdict judge(const LogEstimate& ratio, const Criteria& criteria) {
  Verdict verdict{.ratio = std::exp(ratio.value)};
  const std::optional<double> within_runs = half_width(ratio, criteria);
  if (!within_runs) return verdict;

  // The nudge keeps 102 against 100 within 2%, whatever the rounding.
  const double margin = std::log1p(criteria.margin) + 1e-12;
  const double size = std::abs(ratio.value);
  // Two runs that agree within the margin show that nothing moved between them.
  const bool is_same = size + *within_runs <= margin;
  const double width = is_same ? *within_runs : std::hypot(*within_runs, std::log(criteria.between_runs));
  const Range interval{std::exp(ratio.value - width), std::exp(ratio.value + width)};
  if (is_informative(interval)) verdict.interval = interval;

  if (is_same) {
    verdict.result = Result::same;
    // A variant that is slow only now and then needs some runs to show it. This is reached with twelve.
    constexpr double kFewestDegreesForSame = 7;
    verdict.is_firm = ratio.degrees_of_freedom >= kFewestDegreesForSame;
  } else if (size > width && size > margin) {
    verdict.result = (ratio.value > 0) == criteria.higher_is_better ? Result::better : Result::worse;
    // A real difference is not yet known to be one that matters.
    verdict.is_firm = verdict.interval && size - 2 * ratio.error > margin;
  }
  return verdict;
}

}  // namespace fullwarp::measure
