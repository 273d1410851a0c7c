#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "measure/statistics.hpp"

// Whether B differs from A. docs/compare.md gives the method.
namespace fullwarp::measure {

enum class Result : std::uint8_t { better, worse, same, inconclusive };

[[nodiscard]] std::string name_of(Result result);
[[nodiscard]] Result parse_result(std::string_view text);

struct Criteria {
  /// Ratios from 1 / (1 + margin) to 1 + margin are the same.
  double margin = 0.02;
  bool higher_is_better = false;
  /// How many verdicts share the 5% chance that any of them is false.
  int verdicts = 1;
  /// Whether the data had a say in when to stop. That widens the interval.
  bool looked_repeatedly = true;
  /// For figures from separate runs: the factor by which two runs can differ though nothing has changed.
  double between_runs = 1;
};

/// The logarithm of a positive quantity, as far as it is known.
struct LogEstimate {
  double value = 0;
  double error = 0;
  /// With none, nothing is known of the error.
  double degrees_of_freedom = 0;
};

/// Of B over A, from pairs of runs that were made together. A fifth is trimmed from each end.
/// Neither may be empty; the longer is cut to the shorter.
[[nodiscard]] LogEstimate paired_ratio(std::span<const double> a, std::span<const double> b);

/// Of B over A, from figures that were taken apart.
[[nodiscard]] LogEstimate unpaired_ratio(const LogEstimate& a, const LogEstimate& b);

struct Verdict {
  Result result = Result::inconclusive;
  double ratio = 1;
  /// Empty while the runs are too few or too noisy for an informative one.
  std::optional<Range> interval;
  /// More runs are unlikely to change the result.
  bool is_firm = false;
};

/// An interval whose ends lie more than tenfold apart says nothing of a ratio's size.
[[nodiscard]] bool is_informative(const Range& interval);

[[nodiscard]] Verdict judge(const LogEstimate& ratio, const Criteria& criteria);

}  // namespace fullwarp::measure
