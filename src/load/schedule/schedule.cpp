#include "load/schedule/schedule.hpp"

#include <algorithm>
#include <cmath>

namespace fullwarp::load {
namespace {

double expected_in(const RateSegment& segment) {
  return segment.seconds * (segment.from_rate + segment.to_rate) / 2;
}

/// The standard library's distributions differ between its versions; the engine does not.
double exponential(std::mt19937_64& random) {
  return -std::log1p(-static_cast<double>(random() >> 11) * 0x1p-53);
}

}  // namespace

std::optional<Nanos> Schedule::planned() const {
  if (concurrency) return duration;
  std::optional<Nanos> time = duration;
  if (requests && segments.size() == 1 && segments[0].from_rate == segments[0].to_rate) {
    const Nanos for_requests = to_nanos(Seconds(static_cast<double>(*requests) / segments[0].from_rate));
    time = std::min(time.value_or(for_requests), for_requests);
  }
  return time;
}

std::optional<double> Schedule::mean_rate() const {
  if (concurrency) return std::nullopt;
  if (segments.size() == 1) return (segments[0].from_rate + segments[0].to_rate) / 2;
  auto expected = static_cast<double>(trace.size());
  for (const RateSegment& segment : segments) expected += expected_in(segment);
  return duration ? std::optional(expected / to_seconds(*duration)) : std::nullopt;
}

std::optional<double> Schedule::peak_rate() const {
  if (concurrency) return std::nullopt;
  double peak = 0;
  for (const RateSegment& segment : segments) peak = std::max({peak, segment.from_rate, segment.to_rate});
  for (std::size_t first = 0, last = 0; last < trace.size(); ++last) {
    while (trace[last] - trace[first] >= std::chrono::seconds(1)) ++first;
    peak = std::max(peak, static_cast<double>(last - first + 1));
  }
  return peak;
}

Arrivals::Arrivals(const Schedule& schedule) : schedule_(&schedule), random_(schedule.seed) { pop(); }

void Arrivals::pop() {
  const Shard& shard = schedule_->shard;
  make_next();
  while (shard.count > 1 && next_ && (made_ - 1) % shard.count != shard.index) make_next();
}

void Arrivals::make_next() {
  const Schedule& schedule = *schedule_;
  const std::int64_t index = made_++;
  next_.reset();
  if (schedule.requests && index >= *schedule.requests) return;
  if (schedule.segments.empty()) {
    if (index < std::ssize(schedule.trace)) next_ = schedule.trace[static_cast<std::size_t>(index)];
    return;
  }
  if (schedule.arrival == Arrival::uniform) {
    position_ = static_cast<double>(index);
  } else if (index % schedule.burst == 0) {
    position_ += static_cast<double>(schedule.burst) * exponential(random_);
  }
  next_ = time_of(position_);
}

std::optional<Nanos> Arrivals::time_of(double expected) {
  for (; segment_ < schedule_->segments.size(); ++segment_) {
    const RateSegment& segment = schedule_->segments[segment_];
    const double inside = std::max(0.0, expected - expected_before_);
    // 1.1 a second for 10 s is 11 requests, though the product is a little more.
    const double rounding = 1e-12 * expected;
    if (inside + rounding < expected_in(segment)) {
      // The root of rate * t + slope * t^2 / 2 = inside, in the form that holds for a slope of zero too.
      const double rate = segment.from_rate;
      const double slope = (segment.to_rate - rate) / segment.seconds;
      const double offset =
          inside == 0 ? 0 : 2 * inside / (rate + std::sqrt(std::max(0.0, rate * rate + 2 * slope * inside)));
      return to_nanos(Seconds(seconds_before_ + offset));
    }
    seconds_before_ += segment.seconds;
    expected_before_ += expected_in(segment);
  }
  return std::nullopt;
}

}  // namespace fullwarp::load
