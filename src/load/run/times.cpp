#include "load/run/times.hpp"

#include <algorithm>

namespace fullwarp::load {
namespace {

void for_each_histogram(auto& times, auto visit) {
  std::ranges::for_each(times.metrics, visit);
  for (auto* histogram : {&times.send_lag, &times.queue, &times.chunk_gaps}) visit(*histogram);
}

records::ObjectiveResult judge(const Objective& objective, const Times& times,
                               const records::Summary& summary) {
  records::ObjectiveResult result{.objective = objective.text,
                                  .unit = objective.metric == Metric::errors ? "%" : "ms"};
  const std::int64_t failed = summary.failed.value_or(0);
  if (objective.metric != Metric::errors) {
    const Histogram& histogram = times.of(objective.metric);
    result.measured = objective.quantile ? histogram.quantile(*objective.quantile) : histogram.mean();
  } else if (const std::int64_t ended = summary.ok.value_or(0) + failed; ended > 0) {
    result.measured = 100.0 * static_cast<double>(failed) / static_cast<double>(ended);
  }
  result.met = result.measured && objective.allows(*result.measured);
  return result;
}

}  // namespace

std::vector<std::string> Times::texts() const {
  std::vector<std::string> all;
  for_each_histogram(*this, [&](const Histogram& histogram) { all.push_back(histogram.text()); });
  return all;
}

void Times::merge(const std::vector<std::string>& texts) {
  std::size_t next = 0;
  for_each_histogram(*this, [&](Histogram& histogram) { histogram.merge(texts.at(next++)); });
}

void Times::conclude(std::span<const Objective> objectives, records::Summary& summary) const {
  summary.latency_ms = of(Metric::latency).describe();
  summary.service_ms = of(Metric::service).describe();
  summary.ttft_ms = of(Metric::ttft).describe();
  summary.first_answer_ms = of(Metric::first_answer).describe();
  summary.tpot_ms = of(Metric::tpot).describe();
  summary.send_lag_ms = send_lag.describe();
  summary.chunk_gap_ms = chunk_gaps.describe();
  summary.queue_ms = queue.quantile(1) > 0 ? queue.describe() : std::nullopt;
  summary.objectives.clear();
  for (const Objective& objective : objectives)
    summary.objectives.push_back(judge(objective, *this, summary));
  const bool allows_errors = std::ranges::count(objectives, Metric::errors, &Objective::metric) > 0;
  summary.passed = (summary.failed == 0 || allows_errors) && summary.unfinished == 0 &&
                   std::ranges::all_of(summary.objectives, &records::ObjectiveResult::met);
}

}  // namespace fullwarp::load
