#include "load/load_runner.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>

#include "base/descriptor.hpp"
#include "base/text.hpp"
#include "load/run/search.hpp"

namespace fullwarp::load {
namespace {

constexpr double kFirstSearchRate = 10;
/// The same threshold as in `diagnose`: with 3% less served than sent, latency grows by 30 ms a second.
constexpr double kLeastServedShare = 0.97;

/// Each request in flight may need a socket, and the usual soft limit is 1,024.
void allow_many_sockets() {
  rlimit files{};
  if (::getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);
  // With several threads, each growth of the descriptor table stalls for milliseconds. So grow it now.
  const Descriptor highest(::fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC,
                                   static_cast<int>(std::min<rlim_t>(files.rlim_cur, 1 << 16)) - 1));
}

bool has_passed(const records::Summary& summary) { return summary.passed.value_or(false); }

}  // namespace

LoadRunner::LoadRunner(std::vector<Spec> specs, bool find_max, RunHooks hooks)
    : find_max_(find_max), hooks_(std::move(hooks)) {
  allow_many_sockets();
  for (Spec& spec : specs) {
    if (find_max && spec.schedule.rates.empty()) spec.schedule.rates = {kFirstSearchRate};
    // A later step must not fail for its schedule after the earlier ones have run.
    for (const double rate : spec.schedule.rates) static_cast<void>(make_schedule(spec, rate));
    schedules_.push_back(make_schedule(spec));
  }
  for (Spec& spec : specs) {
    const bool in_steps = find_max || spec.schedule.rates.size() > 1;
    const PreparedLoad& prepared =
        loads_.emplace_back(prepare(std::move(spec), in_steps, specs.size(), hooks_.progress));
    const std::string prefix = prepared.spec.name ? *prepared.spec.name + ": " : "";
    for (const std::string& warning : prepared.warnings) hooks_.notice(prefix + warning);
    hooks_.notice(fmt::format(
        "{}prepared {} in {}: {}", prefix,
        prepared.payloads.size() == 1 ? "1 payload" : fmt::format("{} payloads", prepared.payloads.size()),
        format_duration(prepared.prepare_time), prepared.description));
  }
}

bool LoadRunner::run(Recorder& recorder) {
  if (find_max_) return search(recorder);
  const std::vector<double>& rates = loads_.front().spec.schedule.rates;
  if (rates.size() <= 1)
    return std::ranges::all_of(run_step(loads_, schedules_, std::nullopt, recorder, hooks_), has_passed);
  bool all_passed = true;
  for (const double rate : rates)
    all_passed = has_passed(run_step_of(make_schedule(loads_.front().spec, rate), recorder)) && all_passed;
  return all_passed;
}

records::Summary LoadRunner::run_step_of(Schedule schedule, Recorder& recorder) {
  schedules_ = {std::move(schedule)};
  return run_step(loads_, schedules_, next_step_++, recorder, hooks_).front();
}

struct LoadRunner::RateTrial {
  bool held = false;
  /// Set if it held only as far as too few requests can show.
  records::Count requests_needed{};
  records::Flag client_limited{}, fell_behind{};
  records::Text reason{};
};

LoadRunner::RateTrial LoadRunner::try_rate(double rate, records::Count requests, Recorder& recorder) {
  Spec spec = loads_.front().spec;
  if (requests) {
    spec.schedule.requests = requests;
    spec.schedule.duration.reset();
  }
  const records::Summary summary = run_step_of(make_schedule(spec, rate), recorder);
  const bool allows_errors = std::ranges::count(spec.objectives, Metric::errors, &Objective::metric) > 0;
  bool is_within = summary.failed == 0 || allows_errors;
  RateTrial trial{.client_limited = summary.client_limited};
  for (const records::ObjectiveResult& result : summary.objectives) {
    if (result.requests_needed && !requests) {
      trial.requests_needed = std::max(trial.requests_needed, result.requests_needed);
    } else if (!result.met) {
      is_within = false;
      if (result.reason) trial.reason = fmt::format("{}: {}", result.objective, *result.reason);
    }
  }
  // A server that falls behind meets any bound for a while. A queue behind the cap is judged by the bound.
  const bool keeps_up = summary.achieved_rate >= kLeastServedShare * summary.send_rate.value_or(0);
  const bool is_behind = summary.limit && (summary.client_limited == true || !keeps_up);
  trial.held = is_within && !is_behind;
  trial.fell_behind = is_within && summary.client_limited != true;
  const char* holds =
      trial.requests_needed ? "may hold, though its requests are too few to show it" : "holds";
  hooks_.notice(fmt::format("{:g} a second {}", rate, trial.held ? holds : "does not hold"));
  return trial;
}

bool LoadRunner::search(Recorder& recorder) {
  const Spec& spec = loads_.front().spec;
  // A step of fewer arrivals says nothing.
  constexpr double kFewestArrivals = 5;
  const double duration_s = to_seconds(schedules_.front().duration.value_or(Nanos(1)));
  const double lowest = kFewestArrivals * static_cast<double>(schedules_.front().burst) / duration_s;
  records::Capacity capacity{spec.url.shown(), spec.model};
  // Gives the requests that it would take to show the highest rate that held, if that step had too few.
  const auto run_search = [&](RateSearch& search, records::Count requests) {
    records::Count needed;
    while (const std::optional<double> rate = search.next()) {
      const RateTrial trial = try_rate(*rate, requests, recorder);
      if (trial.held) {
        needed = trial.requests_needed;
      } else {
        capacity.client_limited = trial.client_limited;
        capacity.fell_behind = trial.fell_behind;
        capacity.reason = trial.reason;
      }
      search.report(trial.held);
    }
    return needed;
  };
  RateSearch search(spec.schedule.rates.front(), lowest);
  // Only the answer needs that many requests, so the steps on the way to it stay short.
  if (const records::Count needed = run_search(search, std::nullopt)) {
    search.retry_highest();
    // Answers of one token have no time per token, so some may not count.
    const bool times_tokens = std::ranges::count(spec.objectives, Metric::tpot, &Objective::metric) > 0;
    const auto usual = static_cast<std::int64_t>(search.next().value_or(0) * duration_s);
    const std::int64_t least = std::max(*needed, usual);
    static_cast<void>(run_search(search, least + (times_tokens ? least / 4 : 0)));
  }
  std::vector<std::string> objectives;
  objectives.reserve(spec.objectives.size());
  for (const Objective& objective : spec.objectives) objectives.push_back(objective.text);
  capacity.objective = join(objectives, ", ");
  capacity.max_rate = search.highest_held();
  capacity.failed_rate = search.lowest_failed();
  recorder.add(capacity);
  return capacity.max_rate.has_value();
}

}  // namespace fullwarp::load
