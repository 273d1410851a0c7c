#include "measure/stored_figure.hpp"

#include <algorithm>
#include <cmath>

namespace fullwarp::measure {
namespace {

/// The error of a median's logarithm: from its 95% interval, or else from the range of the samples.
LogEstimate estimate_of(double value, const Spread& spread) {
  constexpr double kErrorsAcrossInterval = 2 * 1.96;
  // The fewest that the timer takes when it is left to choose.
  constexpr std::int64_t kAssumedCount = 10;
  const auto count = static_cast<double>(spread.count.value_or(kAssumedCount));
  const auto width = [](records::Number low, records::Number high) {
    return low && high && *low > 0 && *high >= *low ? std::optional(std::log(*high / *low)) : std::nullopt;
  };
  if (count < 2) return {std::log(value)};
  if (const auto interval = width(spread.low, spread.high))
    return {std::log(value), *interval / kErrorsAcrossInterval, count - 1};
  if (const auto range = width(spread.min, spread.max))
    return {std::log(value), kMedianInefficiency * *range / std::min<double>(count, kMostInRange), count - 1};
  return {std::log(value)};
}

}  // namespace

bool has_warning(const std::vector<std::string>& warnings, const char* id) {
  return std::ranges::count(warnings, id) > 0;
}

double between_host_runs(Seconds sampled) {
  if (sampled >= Seconds(10)) return between_runs::kHostLong;
  return sampled >= Milliseconds(50) ? between_runs::kHost : between_runs::kHostBrief;
}

void treat_as_average(StoredFigure& figure) {
  constexpr double kPlenty = 100;
  figure.estimate.degrees_of_freedom = kPlenty;
}

StoredFigure with_value(StoredFigure figure, const records::Number& value, const Spread& spread) {
  if (value && *value > 0) {
    figure.value = value;
    figure.estimate = estimate_of(*value, spread);
  }
  return figure;
}

StoredFigure timed(StoredFigure figure, const records::Number& value, const records::Timing& timing) {
  if (timing.timer) figure.context["timer"] = *timing.timer;
  if (timing.cache) figure.context["cache"] = *timing.cache;
  figure.looks_for_other_programs = true;
  figure.sm_clock_mhz = timing.sm_clock_mhz;
  figure.warnings = timing.warnings;
  const bool is_steady_gpu = timing.timer != "clock" && timing.timer != "events" &&
                             !has_warning(timing.warnings, records::warning::kThrottled) &&
                             !has_warning(timing.warnings, records::warning::kUnsettled);
  figure.between_runs = is_steady_gpu ? between_runs::kGpu : between_runs::kHost;
  return with_value(
      std::move(figure), value,
      {timing.median_low_ms, timing.median_high_ms, timing.min_ms, timing.max_ms, timing.intervals});
}

bool StoredFigure::is_disturbed() const {
  return has_warning(warnings, records::warning::kShared) ||
         has_warning(warnings, records::warning::kClientLimited);
}

}  // namespace fullwarp::measure
