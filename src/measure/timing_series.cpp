#include "measure/timing_series.hpp"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "base/interrupt.hpp"
#include "measure/statistics.hpp"

namespace fullwarp::measure {
namespace {

// Clocks and power take about this long to answer a new load.
constexpr Seconds kShortestWarmUp{0.1};
// `drifts` needs three in each third.
constexpr std::size_t kFewestWarmUpIntervals = 9;
constexpr double kSettledWithin = 0.01;

// nvbench's fewest samples and precision; here the precision is that of the median, at 95%.
constexpr std::size_t kFewestIntervals = 10;
// A shorter stretch would not show a drift.
constexpr Seconds kShortestSampling{0.1};
constexpr double kWantedPrecision = 0.005;
// A call that takes seconds gets this many, whatever the time limit.
constexpr std::size_t kFewestSlowIntervals = 3;
// The eager call's time has no interval, and needs only a median that outliers do not move.
constexpr std::size_t kCallIntervals = 7;
// Drift or uncertainty as large as `compare`'s default margin could pass for a difference.
constexpr double kWarnAbove = 0.02;
constexpr double kMostRepeats = 1e6;

double relative_half_width(std::span<const double> seconds) {
  const std::optional<Range> interval = median_interval(seconds);
  return interval ? (interval->high - interval->low) / 2 / median(seconds) : INFINITY;
}

double to_ms(double seconds) { return Milliseconds(Seconds(seconds)).count(); }

}  // namespace

void TimingSeries::fit_repeats(const Interval& interval, int calls) {
  per_call_ = interval.per_call;
  // By the wall, since a call may cost the host far more than the device, or need a flush.
  const double fitting = stopwatch_->pacing().interval / (interval.wall / calls);
  repeats_ = protocol_.repeats.value_or(static_cast<int>(std::clamp(std::round(fitting), 1.0, kMostRepeats)));
}

Interval TimingSeries::spend_on_warm_up(int calls) {
  const Interval interval = stopwatch_->device_time(calls);
  warmup_calls_ += calls;
  warmup_time_ += interval.wall;
  return interval;
}

void TimingSeries::calibrate() {
  repeats_ = protocol_.repeats.value_or(1);
  if (protocol_.warmup) {
    for (; warmup_calls_ < *protocol_.warmup; ++warmup_calls_) {
      stop_if_interrupted();
      stopwatch_->run_untimed(1);
    }
    return;
  }
  // One call is mostly overhead, so the estimate is refined. Each count runs twice: the first builds its
  // graph.
  for (int round = 0; round < 3 && warmup_time_ < protocol_.max_time; ++round) {
    const int calls = repeats_;
    Interval interval = spend_on_warm_up(calls);
    if (warmup_time_ < protocol_.max_time) interval = spend_on_warm_up(calls);
    fit_repeats(interval, calls);
    if (repeats_ == calls) break;
  }
}

void TimingSeries::warm_up() { warmup_seconds_.push_back(spend_on_warm_up(repeats_).per_call.count()); }

bool TimingSeries::is_warm() const {
  if (protocol_.warmup || warmup_time_ >= protocol_.max_time) return true;
  if (warmup_time_ < kShortestWarmUp || warmup_seconds_.size() < kFewestWarmUpIntervals) return false;
  const std::size_t recent = std::max(kFewestWarmUpIntervals, warmup_seconds_.size() / 2);
  return !drifts(std::span(warmup_seconds_).last(recent), kSettledWithin);
}

/// Untimed calls that undo what the previous workload did to the caches: at least one, if calls are short.
void TimingSeries::lead_in() {
  // A call this much longer than the lead-in refills the caches in a small part of its own time.
  constexpr int kLongCall = 4;
  // Keeps exactly one call from being rounded up to two.
  constexpr double kRounding = 1e-6;
  const Stopwatch::Pacing pacing = stopwatch_->pacing();
  const Seconds length = std::max(pacing.lead_in, pacing.interval / repeats_);
  if (per_call_ >= kLongCall * length) return;
  stopwatch_->run_untimed(static_cast<int>(std::ceil(length / pacing.interval * repeats_ - kRounding)));
}

void TimingSeries::sample(const Sensor& sensor, bool after_another) {
  // A fixed warm-up leaves no calls to spare: the count of calls is part of the protocol.
  if (after_another && !protocol_.warmup && protocol_.cache == Cache::warm) lead_in();

  Interval interval = stopwatch_->device_time(repeats_);
  // A fixed warm-up has timed nothing, so the first call here only shows how many fill an interval.
  if (protocol_.warmup && !protocol_.repeats && sampling_time_ == Seconds::zero()) {
    sampling_time_ += interval.wall;
    fit_repeats(interval, 1);
    interval = stopwatch_->device_time(repeats_);
  }
  sampling_time_ += interval.wall;

  const Reading reading = sensor();
  for (Samples* samples : {&all_, &unthrottled_}) {
    if (samples == &unthrottled_ && is_throttled(reading)) continue;
    samples->seconds.push_back(interval.per_call.count());
    samples->readings.push_back(reading);
  }
}

/// A GPU that is throttled most of the time has no other speed: then all samples count, with a warning.
const TimingSeries::Samples& TimingSeries::kept() const {
  const bool mostly_throttled = 2 * unthrottled_.seconds.size() < all_.seconds.size();
  return mostly_throttled || protocol_.intervals ? all_ : unthrottled_;
}

bool TimingSeries::is_precise() const {
  const std::vector<double>& seconds = kept().seconds;
  return !protocol_.intervals && sampling_time_ >= kShortestSampling && seconds.size() >= kFewestIntervals &&
         relative_half_width(seconds) <= kWantedPrecision && !drifts(seconds, kSettledWithin);
}

bool TimingSeries::is_out_of_time() const {
  if (protocol_.intervals) return std::cmp_greater_equal(all_.seconds.size(), *protocol_.intervals);
  return all_.seconds.size() >= kFewestSlowIntervals && sampling_time_ >= protocol_.max_time;
}

void TimingSeries::sample_call_time() {
  const std::optional<Interval> interval = stopwatch_->call_time(repeats_);
  launches_apart_ = interval.has_value();
  if (!interval) return;
  call_seconds_.push_back(interval->per_call.count());
  calling_time_ += interval->wall;
}

bool TimingSeries::has_call_time() const {
  if (!launches_apart_) return true;
  if (protocol_.intervals) return std::cmp_greater_equal(call_seconds_.size(), *protocol_.intervals);
  return call_seconds_.size() >= kCallIntervals ||
         (!call_seconds_.empty() && calling_time_ >= protocol_.max_time / 4);
}

records::Timing TimingSeries::result() const {
  const auto& [seconds, readings] = kept();
  records::Timing timing;
  timing.median_ms = to_ms(median(seconds));
  timing.min_ms = to_ms(std::ranges::min(seconds));
  timing.max_ms = to_ms(std::ranges::max(seconds));
  if (const std::optional<Range> interval = median_interval(seconds)) {
    timing.median_low_ms = to_ms(interval->low);
    timing.median_high_ms = to_ms(interval->high);
  }
  timing.call_ms = call_seconds_.empty() ? timing.median_ms : to_ms(median(call_seconds_));
  timing.rounds_s = all_.seconds;
  timing.timer = stopwatch_->method();
  timing.cache = name_of(protocol_.cache);
  timing.warmup = warmup_calls_;
  timing.repeats = repeats_;
  timing.intervals = std::ssize(seconds);
  timing.dropped_intervals = std::ssize(all_.seconds) - std::ssize(seconds);

  const auto warn_if = [&](bool condition, const char* warning) {
    if (condition) timing.warnings.emplace_back(warning);
  };
  warn_if(drifts(seconds, kWarnAbove), records::warning::kUnsettled);
  warn_if(!protocol_.intervals && relative_half_width(seconds) > kWarnAbove, records::warning::kImprecise);
  warn_if(std::ranges::any_of(readings, is_throttled), records::warning::kThrottled);
  warn_if(timing.timer == kUngatedMethod, records::warning::kLaunchIncluded);
  describe_context(readings, timing);
  return timing;
}

}  // namespace fullwarp::measure
