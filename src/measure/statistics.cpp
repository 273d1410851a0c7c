#include "measure/statistics.hpp"

// Without the rest of Boost, it compiles faster.
#define BOOST_MATH_STANDALONE

#include <algorithm>
#include <boost/math/distributions/binomial.hpp>
#include <boost/math/distributions/students_t.hpp>
#include <cmath>
#include <numeric>
#include <ranges>
#include <vector>

namespace fullwarp::measure {
namespace {

std::vector<double> sorted(std::span<const double> values) {
  std::vector<double> copy(values.begin(), values.end());
  std::ranges::sort(copy);
  return copy;
}

/// The median's standard error, with the deviation estimated so that outliers do not count.
double median_error(std::span<const double> values) {
  // For normal noise, the deviation over the median distance from the median.
  constexpr double kDeviationsPerMad = 1.4826;
  const double centre = median(values);
  std::vector<double> distances;
  for (const double value : values) distances.push_back(std::abs(value - centre));
  return kMedianInefficiency * kDeviationsPerMad * median(distances) /
         std::sqrt(static_cast<double>(values.size()));
}

}  // namespace

double median(std::span<const double> values) {
  const std::vector<double> ordered = sorted(values);
  return (ordered[(ordered.size() - 1) / 2] + ordered[ordered.size() / 2]) / 2;
}

double mean_of(std::span<const double> values) {
  return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

std::optional<Range> median_interval(std::span<const double> values) {
  // How many values fall below the true median is binomial. Cut as many from each end as 2.5% allows.
  const boost::math::binomial below(static_cast<double>(values.size()), 0.5);
  // Boost's quantile gives the same, and takes seconds to compile.
  const auto counts = std::views::iota(std::size_t{0}, values.size());
  const auto likely =
      std::ranges::partition_point(counts, [&](std::size_t count) { return cdf(below, count) <= 0.025; });
  if (likely == counts.begin()) return std::nullopt;
  const std::size_t cut = *likely - 1;
  const std::vector<double> ordered = sorted(values);
  return Range{ordered[cut], ordered[ordered.size() - 1 - cut]};
}

double student_quantile(double degrees_of_freedom, double error_rate) {
  return quantile(complement(boost::math::students_t(degrees_of_freedom), error_rate / 2));
}

bool drifts(std::span<const double> series, double margin) {
  constexpr double kStandardErrors = 4;
  const std::size_t third = series.size() / 3;
  if (third < 3) return false;
  const auto early = series.first(third);
  const auto late = series.last(third);
  const double change = std::abs(median(early) - median(late));
  return change > margin * median(late) &&
         change > kStandardErrors * std::hypot(median_error(early), median_error(late));
}

}  // namespace fullwarp::measure
