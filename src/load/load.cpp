#include "load/load.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>

#include "core/descriptor.hpp"
#include "core/text.hpp"
#include "load/run/search.hpp"

namespace fullwarp::load {
namespace {

constexpr double kFirstSearchRate = 10;
/// The line that `diagnose` draws too: with 3% less served than sent, latency grows by 30 ms a second.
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

Session::Session(std::vector<Spec> specs, bool find_max, Voices voices)
    : find_max_(find_max), voices_(std::move(voices)) {
  allow_many_sockets();
  for (Spec& spec : specs) {
    if (find_max && spec.schedule.rates.empty()) spec.schedule.rates = {kFirstSearchRate};
    // A later step must not fail for its schedule after the earlier ones have run.
    for (const double rate : spec.schedule.rates) static_cast<void>(make_schedule(spec, rate));
    schedules_.push_back(make_schedule(spec));
  }
  for (Spec& spec : specs) {
    const bool in_steps = find_max || spec.schedule.rates.size() > 1;
    const Workload& workload =
        workloads_.emplace_back(prepare(std::move(spec), in_steps, specs.size(), voices_.progress));
    const std::string prefix = workload.spec.name ? *workload.spec.name + ": " : "";
    for (const std::string& warning : workload.warnings) voices_.notice(prefix + warning);
    voices_.notice(fmt::format(
        "{}prepared {} in {}: {}", prefix,
        workload.payloads.size() == 1 ? "1 payload" : fmt::format("{} payloads", workload.payloads.size()),
        format_duration(workload.prepare_time), workload.description));
  }
}

bool Session::run(Recorder& recorder) {
  if (find_max_) return search(recorder);
  const std::vector<double>& rates = workloads_.front().spec.schedule.rates;
  if (rates.size() <= 1)
    return std::ranges::all_of(run_step(workloads_, schedules_, std::nullopt, recorder, voices_), has_passed);
  bool all_passed = true;
  for (std::int64_t step = 0; const double rate : rates)
    all_passed = has_passed(run_at(rate, step++, recorder)) && all_passed;
  return all_passed;
}

records::Summary Session::run_at(double rate, std::int64_t step, Recorder& recorder) {
  schedules_ = {make_schedule(workloads_.front().spec, rate)};
  return run_step(workloads_, schedules_, step, recorder, voices_).front();
}

bool Session::search(Recorder& recorder) {
  const Spec& spec = workloads_.front().spec;
  // A step of fewer arrivals says nothing.
  constexpr double kFewestArrivals = 5;
  const Schedule& first = schedules_.front();
  RateSearch search(spec.schedule.rates.front(), kFewestArrivals * static_cast<double>(first.burst) /
                                                     to_seconds(first.duration.value_or(Nanos(1))));
  records::Capacity capacity{spec.url.shown(), spec.model};
  std::int64_t step = 0;
  while (const std::optional<double> rate = search.next()) {
    const records::Summary summary = run_at(*rate, step++, recorder);
    // A server that falls behind meets any bound for a while. A queue behind the cap is judged by the bound.
    const bool keeps_up = summary.achieved_rate >= kLeastServedShare * summary.send_rate.value_or(0);
    const bool is_behind = summary.limit && (summary.client_limited == true || !keeps_up);
    const bool held = has_passed(summary) && !is_behind;
    voices_.notice(fmt::format("{:g} a second {}", *rate, held ? "holds" : "does not hold"));
    if (!held) {
      capacity.client_limited = summary.client_limited;
      capacity.fell_behind = has_passed(summary) && summary.client_limited != true;
    }
    search.report(held);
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
