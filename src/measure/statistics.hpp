#pragma once

#include <optional>
#include <span>

namespace fullwarp::measure {

/// For normal noise, a median's standard error over a mean's: the root of π/2.
inline constexpr double kMedianInefficiency = 1.2533;

struct Range {
  double low = 0;
  double high = 0;
};

/// `values` must not be empty.
[[nodiscard]] double median(std::span<const double> values);
[[nodiscard]] double mean_of(std::span<const double> values);

/// A 95% confidence interval for the median, from order statistics: it assumes no distribution.
/// Fewer than six values cannot give one.
[[nodiscard]] std::optional<Range> median_interval(std::span<const double> values);

/// How many standard errors Student's t passes, in either direction, with probability `error_rate`.
[[nodiscard]] double student_quantile(double degrees_of_freedom, double error_rate);

/// Whether the first and the last third of a series differ by more than both `margin`, a fraction,
/// and their own scatter.
[[nodiscard]] bool drifts(std::span<const double> series, double margin);

}  // namespace fullwarp::measure
