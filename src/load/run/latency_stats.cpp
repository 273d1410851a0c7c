#include "load/run/latency_stats.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "base/text.hpp"

namespace fullwarp::load {
namespace {

void for_each_histogram(auto& times, auto visit) {
  std::ranges::for_each(times.metrics, visit);
  for (auto* histogram : {&times.send_lag, &times.queue, &times.chunk_gaps}) visit(*histogram);
}

std::int64_t count_unknown_paces(const LatencyStats& times) {
  return std::accumulate(times.unknown_paces.begin(), times.unknown_paces.end(), std::int64_t{0});
}

records::Text describe_unknown_paces(const LatencyStats& times, std::int64_t replies) {
  // In the order of `UnknownPace`.
  constexpr std::array kCauses{
      "came whole, not as a stream", "gave no usage, and a chunk may hold any number of tokens",
      "brought all their tokens at once, as a tool call or a proxy that buffers may",
      "counted tokens that cannot be matched to their chunks, as with hidden reasoning or several tokens a "
      R"(chunk (vLLM and SGLang count in each chunk with --param 'stream_options={"include_usage":true,)"
      R"("continuous_usage_stats":true}'))"};
  std::vector<std::string> parts;
  for (std::size_t i = 0; i < kCauses.size(); ++i) {
    if (times.unknown_paces.at(i) > 0)
      parts.push_back(fmt::format("{} of {} replies {}", times.unknown_paces.at(i), replies, kCauses.at(i)));
  }
  return parts.empty() ? records::Text() : join(parts, "; ");
}

/// The requests that have no value of a metric, though they should. Each counts as over any bound.
struct MissingValues {
  std::int64_t count = 0;
  std::vector<std::string> causes{};

  void add(std::int64_t more, std::string cause) {
    count += more;
    if (more > 0) causes.push_back(std::move(cause));
  }
};

MissingValues missing_values(Metric metric, const LatencyStats& times, const records::Summary& summary) {
  const std::int64_t ok = summary.ok.value_or(0);
  const std::int64_t failed = summary.failed.value_or(0);
  const std::int64_t unfinished = summary.unfinished.value_or(0);
  const std::int64_t all = ok + failed + unfinished;
  MissingValues missing;
  missing.add(failed, fmt::format("{} of {} requests failed", failed, all));
  missing.add(unfinished, fmt::format("{} of {} requests did not finish", unfinished, all));
  if (metric == Metric::tpot) {
    missing.add(count_unknown_paces(times), summary.tpot_unknown.value_or(""));
  } else {
    const std::int64_t silent = ok - times.of(metric).count();
    missing.add(silent, fmt::format("{} of {} replies streamed no {}", silent, ok,
                                    metric == Metric::ttft ? "token" : "answer"));
  }
  return missing;
}

/// A figure that is within its bound meets the objective only if it rests on enough requests.
void require_requests(std::int64_t count, std::int64_t needed, records::ObjectiveResult& result) {
  result.met = count >= needed;
  if (result.met) return;
  result.measured.reset();
  result.requests_needed = needed;
  result.reason =
      fmt::format("too few requests: it takes {} to show, and there were {}. Raise --duration or --requests",
                  needed, count);
}

records::ObjectiveResult judge_time(const Objective& objective, const LatencyStats& times,
                                    const records::Summary& summary) {
  records::ObjectiveResult result{.objective = objective.text, .unit = "ms"};
  const Histogram& histogram = times.of(objective.metric);
  const MissingValues missing = missing_values(objective.metric, times, summary);
  const std::int64_t count = histogram.count() + missing.count;
  if (objective.quantile) {
    result.measured = histogram.quantile(*objective.quantile, missing.count);
  } else if (missing.count == 0) {
    result.measured = histogram.mean();
  }
  if (result.measured && objective.allows(*result.measured)) {
    require_requests(count, records::values_needed(objective.quantile.value_or(1)), result);
  } else if (missing.count > 0) {
    result.reason = join(missing.causes, "; ") + ". These count as over the bound";
  } else if (count == 0) {
    result.reason = summary.ok > 0 ? "no answer had a second token" : "no request ended";
  }
  return result;
}

records::ObjectiveResult judge_errors(const Objective& objective, const records::Summary& summary) {
  records::ObjectiveResult result{.objective = objective.text, .unit = "%"};
  const auto percent = [](std::int64_t part, std::int64_t whole) {
    return 100.0 * static_cast<double>(part) / static_cast<double>(whole);
  };
  const std::int64_t failed = summary.failed.value_or(0);
  const std::int64_t unfinished = summary.unfinished.value_or(0);
  const std::int64_t ended = summary.ok.value_or(0) + failed;
  if (ended == 0) {
    result.reason = "no request ended";
    return result;
  }
  result.measured = percent(failed, ended);
  if (objective.allows(percent(failed + unfinished, ended + unfinished))) {
    require_requests(ended, records::values_needed(std::min(objective.bound / 100, 0.5)), result);
  } else if (objective.allows(percent(failed, ended))) {
    result.reason = fmt::format("{} requests did not finish, and may have failed", unfinished);
  }
  return result;
}

}  // namespace

std::vector<std::string> LatencyStats::texts() const {
  std::vector<std::string> all;
  for_each_histogram(*this, [&](const Histogram& histogram) { all.push_back(histogram.text()); });
  for (const std::int64_t count : unknown_paces) all.push_back(std::to_string(count));
  return all;
}

void LatencyStats::merge(const std::vector<std::string>& texts) {
  std::size_t next = 0;
  for_each_histogram(*this, [&](Histogram& histogram) { histogram.merge(texts.at(next++)); });
  for (std::int64_t& count : unknown_paces) count += parse_count(texts.at(next++));
}

void LatencyStats::conclude(std::span<const Objective> objectives, records::Summary& summary) const {
  summary.latency_ms = of(Metric::latency).describe();
  summary.service_ms = of(Metric::service).describe();
  summary.ttft_ms = of(Metric::ttft).describe();
  summary.first_answer_ms = of(Metric::first_answer).describe();
  summary.tpot_ms = of(Metric::tpot).describe();
  summary.tpot_unknown = describe_unknown_paces(*this, summary.ok.value_or(0));
  summary.send_lag_ms = send_lag.describe();
  summary.chunk_gap_ms = chunk_gaps.describe();
  summary.queue_ms = queue.quantile(1) > 0 ? queue.describe() : std::nullopt;
  summary.objectives.clear();
  for (const Objective& objective : objectives)
    summary.objectives.push_back(objective.metric == Metric::errors ? judge_errors(objective, summary)
                                                                    : judge_time(objective, *this, summary));
  const bool allows_errors = std::ranges::count(objectives, Metric::errors, &Objective::metric) > 0;
  summary.passed = (summary.failed == 0 || allows_errors) && summary.unfinished == 0 &&
                   std::ranges::all_of(summary.objectives, &records::ObjectiveResult::met);
}

}  // namespace fullwarp::load
