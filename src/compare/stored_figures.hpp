#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/records/verify.hpp"
#include "core/run.hpp"
#include "measure/verdict.hpp"

namespace fullwarp::compare {

/// Facts by name, for finding how two contexts differ.
using Context = std::map<std::string, std::string>;

/// A headline figure of a stored run, of whatever command.
struct StoredFigure {
  /// Equal in two runs that measured the same thing.
  std::string name;
  records::Text unit;
  bool higher_is_better = false;
  /// Empty where the measurement failed, or the work gave a wrong result.
  std::optional<double> value{};
  measure::LogEstimate estimate{};
  /// The factor by which two runs can differ in it though nothing has changed.
  double between_runs = 1;
  Context context{};
  records::Number sm_clock_mhz{};
  std::vector<std::string> warnings{};
  /// What gave this figure among others: a variant of `compare`, or a shape of `attention`.
  std::optional<std::string> origin{};
  /// The origin failed before it had figures to name, so this stands for all of them.
  bool is_whole_origin = false;
  /// A percentile of so few values that it is only their largest.
  bool has_too_few_values = false;

  /// Whether something other than the work itself may have set its speed, by any factor.
  [[nodiscard]] bool is_disturbed() const;
};

[[nodiscard]] StoredFigure figure_of(const records::Probe& probe);

/// Each has the context of its own run. Of two with one name, the second is "name (2)".
[[nodiscard]] std::vector<StoredFigure> figures_of(std::span<const Run> runs);

}  // namespace fullwarp::compare
