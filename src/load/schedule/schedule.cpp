#include "load/schedule/schedule.hpp"

#include <algorithm>
#include <cmath>

namespace fullwarp::load {
namespace {

double expected_in(const Stretch& stretch) {
  return stretch.seconds * (stretch.from_rate + stretch.to_rate) / 2;
}

/// The standard library's distributions differ between its versions; the engine does not.
double exponential(std::mt19937_64& random) {
  return -std::log1p(-static_cast<double>(random() >> 11) * 0x1p-53);
}

}  // namespace

std::optional<Nanos> Schedule::planned() const {
  if (concurrency) return duration;
  std::optional<Nanos> time = duration;
  if (requests && stretches.size() == 1 && stretches[0].from_rate == stretches[0].to_rate) {
    const Nanos for_requests = to_nanos(Seconds(static_cast<double>(*requests) / stretches[0].from_rate));
    time = std::min(time.value_or(for_requests), for_requests);
  }
  return time;
}

std::optional<double> Schedule::mean_rate() const {
  if (concurrency) return std::nullopt;
  if (stretches.size() == 1) return (stretches[0].from_rate + stretches[0].to_rate) / 2;
  auto expected = static_cast<double>(trace.size());
  for (const Stretch& stretch : stretches) expected += expected_in(stretch);
  return duration ? std::optional(expected / to_seconds(*duration)) : std::nullopt;
}

std::optional<double> Schedule::peak_rate() const {
  if (concurrency) return std::nullopt;
  double peak = 0;
  for (const Stretch& stretch : stretches) peak = std::max({peak, stretch.from_rate, stretch.to_rate});
  for (std::size_t first = 0, last = 0; last < trace.size(); ++last) {
    while (trace[last] - trace[first] >= std::chrono::seconds(1)) ++first;
    peak = std::max(peak, static_cast<double>(last - first + 1));
  }
  return peak;
}

Arrivals::Arrivals(const Schedule& schedule) : schedule_(&schedule), random_(schedule.seed) { pop(); }

void Arrivals::pop() {
  const Share& share = schedule_->share;
  make_next();
  while (share.count > 1 && next_ && (made_ - 1) % share.count != share.index) make_next();
}

void Arrivals::make_next() {
  const Schedule& schedule = *schedule_;
  const std::int64_t index = made_++;
  next_.reset();
  if (schedule.requests && index >= *schedule.requests) return;
  if (schedule.stretches.empty()) {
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
  for (; stretch_ < schedule_->stretches.size(); ++stretch_) {
    const Stretch& stretch = schedule_->stretches[stretch_];
    const double inside = std::max(0.0, expected - expected_before_);
    // 1.1 a second for 10 s is 11 requests, though the product is a little more.
    const double rounding = 1e-12 * expected;
    if (inside + rounding < expected_in(stretch)) {
      // The root of rate * t + slope * t^2 / 2 = inside, in the form that holds for a slope of zero too.
      const double rate = stretch.from_rate;
      const double slope = (stretch.to_rate - rate) / stretch.seconds;
      const double offset =
          inside == 0 ? 0 : 2 * inside / (rate + std::sqrt(std::max(0.0, rate * rate + 2 * slope * inside)));
      return to_nanos(Seconds(seconds_before_ + offset));
    }
    seconds_before_ += stretch.seconds;
    expected_before_ += expected_in(stretch);
  }
  return std::nullopt;
}

}  // namespace fullwarp::load
