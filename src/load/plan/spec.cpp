#include "load/plan/spec.hpp"

#include <fmt/core.h>

#include "base/files.hpp"
#include "base/text.hpp"
#include "fullwarp/core/error.hpp"
#include "load/schedule/schedule_files.hpp"

namespace fullwarp::load {
namespace {

constexpr Seconds kUsualDuration{10};
constexpr std::int64_t kUsualBurst = 10;

std::string describe_length(const Schedule& schedule) {
  const std::string time = schedule.duration ? fmt::format("{:g} s", to_seconds(*schedule.duration)) : "";
  if (!schedule.requests) return "for " + time;
  return fmt::format("for {} requests{}{}", *schedule.requests, time.empty() ? "" : " or ", time);
}

void read_trace(const std::string& path, Schedule& schedule) {
  schedule.trace = parse_trace(read_file(path, 2 * kGiB), printable(path));
  // The schedule ends one mean gap after the last request.
  const Nanos last = schedule.trace.back();
  schedule.duration =
      last > Nanos::zero() ? last + last / (std::ssize(schedule.trace) - 1) : std::chrono::seconds(1);
  schedule.description =
      fmt::format("the {} times in {} {}", schedule.trace.size(), path, describe_length(schedule));
}

void read_rates(const std::string& path, Schedule& schedule) {
  schedule.segments = parse_rates(read_file(path, 256 * kMiB), printable(path));
  Seconds length{};
  for (const RateSegment& segment : schedule.segments) length += Seconds(segment.seconds);
  if (length > kLongestTime) throw InvalidInput(printable(path) + ": it lasts more than a year");
  schedule.duration = to_nanos(length);
  schedule.description = fmt::format("the rates in {} {}", path, describe_length(schedule));
}

}  // namespace

Schedule make_schedule(const Spec& spec, std::optional<double> rate) {
  const ScheduleOptions& options = spec.schedule;
  const Arrival arrival = options.arrival.value_or(options.burst ? Arrival::bursty : Arrival::uniform);
  Schedule schedule{.arrival = arrival,
                    .burst = arrival == Arrival::bursty ? options.burst.value_or(kUsualBurst) : 1,
                    .seed = spec.seed,
                    .concurrency = options.concurrency,
                    .requests = options.requests};
  if (options.duration || !options.requests)
    schedule.duration = to_nanos(options.duration.value_or(kUsualDuration));

  for (const auto& [name, whole] : {std::pair("--concurrency", options.concurrency),
                                    {"--requests", options.requests},
                                    {"--max-in-flight", spec.max_in_flight}}) {
    if (whole && *whole < spec.shard.count)
      throw InvalidInput(fmt::format("{} {} cannot be split over {} nodes", name, *whole, spec.shard.count));
  }

  if (options.concurrency) {
    schedule.shard = spec.shard;
    schedule.description =
        fmt::format("a closed loop of {} {}", *options.concurrency, describe_length(schedule));
    return schedule;
  }
  if (options.trace_file) {
    read_trace(*options.trace_file, schedule);
  } else if (options.rates_file) {
    read_rates(*options.rates_file, schedule);
  } else {
    const double from = rate ? *rate : options.rates.at(0);
    if (!schedule.duration &&
        static_cast<double>(schedule.requests.value_or(0)) > from * kLongestTime.count() / 2)
      throw InvalidInput("at that rate, so many requests would take many months");
    schedule.segments = {{schedule.duration ? to_seconds(*schedule.duration) : kLongestTime.count(), from,
                          options.ramp_to.value_or(from)}};
    schedule.description = fmt::format("{:g}{} a second {}", from,
                                       options.ramp_to ? fmt::format(" to {:g}", *options.ramp_to) : "",
                                       describe_length(schedule));
  }
  if (arrival == Arrival::poisson) schedule.description += ", Poisson";
  if (arrival == Arrival::bursty) schedule.description += fmt::format(", in bursts of {}", schedule.burst);
  if (!Arrivals(schedule).next())
    throw InvalidInput(fmt::format("the schedule holds no request: {}", printable(schedule.description)));
  schedule.shard = spec.shard;
  return schedule;
}

}  // namespace fullwarp::load
