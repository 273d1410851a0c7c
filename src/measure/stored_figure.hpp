#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/units.hpp"
#include "measure/timing.hpp"
#include "measure/verdict.hpp"

namespace fullwarp::measure {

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
  LogEstimate estimate{};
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
  /// If false, the figure takes its warning of other programs from the run's other figures.
  bool looks_for_other_programs = false;

  /// Whether something other than the work itself may have set its speed, by any factor.
  [[nodiscard]] bool is_disturbed() const;
};

/// The range of up to this many samples is about the square root of their count, in deviations.
inline constexpr std::int64_t kMostInRange = 10;

// The samples of one run share its clocks, its temperature and its places in memory and on the cores, so
// their spread does not show how far the next run may lie. These factors allow for that.
namespace between_runs {
/// A GPU's memory keeps its clock.
inline constexpr double kGpuMemory = 1.05;
/// A GPU's multiprocessors follow its power and temperature.
inline constexpr double kGpu = 1.15;
/// Ten seconds of samples have met most states of the host.
inline constexpr double kHostLong = 1.25;
inline constexpr double kHost = 1.6;
/// A tail of latencies, or samples that fit in a few of the scheduler's time slices.
inline constexpr double kHostBrief = 3;
}  // namespace between_runs

/// What a record says of its samples: the 95% interval of their median, their range, and their number.
struct Spread {
  records::Number low, high, min, max;
  records::Count count;
};

[[nodiscard]] double between_host_runs(Seconds sampled);
[[nodiscard]] bool has_warning(const std::vector<std::string>& warnings, const char* id);

/// A total over a second or more is itself an average, so only the change between runs limits it.
void treat_as_average(StoredFigure& figure);

[[nodiscard]] StoredFigure with_value(StoredFigure figure, const records::Number& value,
                                      const Spread& spread);
[[nodiscard]] StoredFigure timed(StoredFigure figure, const records::Number& value,
                                 const records::Timing& timing);

}  // namespace fullwarp::measure
