#include "load/results/results.hpp"

#include <fmt/core.h>
#include <algorithm>

#include "load/results/records.hpp"
#include "measure/statistics.hpp"
#include "measure/timing.hpp"

namespace fullwarp::load {

using namespace measure;

namespace {

Spread range_of(const std::vector<double>& values) {
  if (values.empty()) return {.count = 0};
  return {.min = std::ranges::min(values), .max = std::ranges::max(values), .count = std::ssize(values)};
}

/// A load's requests are not independent of each other, so its seconds serve as the samples.
Spread spread_over(const std::vector<records::Second>& seconds, const records::LoadKey& key,
                   records::Number records::Second::* member) {
  std::vector<double> values;
  for (const records::Second& second : seconds) {
    const double value = (second.*member).value_or(0);
    if (second.key == key && second.sent > 0 && value > 0) values.push_back(value);
  }
  return range_of(values);
}

/// A second in which nothing ended is part of the rate, but a ratio cannot have a zero. So the samples are
/// stretches of seconds, from the first reply to the last send.
Spread spread_of_rate(const std::vector<records::Second>& seconds, const records::LoadKey& key) {
  std::vector<double> done;
  std::size_t until_last_send = 0;
  for (const records::Second& second : seconds) {
    if (second.key != key || (done.empty() && second.done.value_or(0) == 0)) continue;
    done.push_back(static_cast<double>(second.done.value_or(0)));
    if (second.sent > 0) until_last_send = done.size();
  }
  std::vector<double> rates(std::min<std::size_t>(until_last_send, kMostInRange));
  for (std::size_t i = 0; i < rates.size(); ++i) {
    const std::size_t first = i * until_last_send / rates.size();
    const std::size_t end = (i + 1) * until_last_send / rates.size();
    rates[i] = measure::mean_of(std::span(done).subspan(first, end - first));
  }
  return range_of(rates);
}

constexpr const char* kPerSecond = "/s";

/// A load that missed only a bound on its times still has figures.
bool has_only_allowed_failures(const records::Summary& s) {
  if (s.passed != false || s.failed == 0) return true;
  const auto bounds_errors = [](const records::ObjectiveResult& result) { return result.unit == "%"; };
  return std::ranges::any_of(s.objectives, bounds_errors) &&
         std::ranges::all_of(s.objectives,
                             [&](const auto& result) { return result.met || !bounds_errors(result); });
}

void add_load_figures(const records::Summary& s, const std::vector<records::Second>& seconds,
                      std::vector<StoredFigure>& figures) {
  const std::string name = fmt::format("{}, {}", s.key.load.value_or("load"), s.schedule.value_or(""));
  const Context context{{"url", s.url.value_or("")},
                        {"model", s.model.value_or("")},
                        {"payload", s.payload.value_or("")},
                        {"max-in-flight", s.max_in_flight ? std::to_string(*s.max_in_flight) : "none"}};
  // Times that leave failures out say nothing of the server.
  const bool is_sound = has_only_allowed_failures(s);
  const auto add = [&](const char* what, const std::string& unit, const records::Number& value,
                       const Spread& spread) {
    StoredFigure figure{
        .name = name + ": " + what,
        .unit = unit,
        .higher_is_better = unit == kPerSecond,
        .between_runs = std::min(between_runs::kHost, between_host_runs(Seconds(s.elapsed_s.value_or(0)))),
        .context = context};
    if (s.client_limited == true) figure.warnings.emplace_back(records::warning::kClientLimited);
    figures.push_back(with_value(std::move(figure), is_sound ? value : std::nullopt, spread));
  };
  const records::Distribution latency = s.latency_ms.value_or(records::Distribution{});
  add("latency p50", "ms", latency.p50, spread_over(seconds, s.key, &records::Second::latency_p50_ms));
  add("latency p99", "ms", latency.p99, spread_over(seconds, s.key, &records::Second::latency_p99_ms));
  figures.back().between_runs = between_runs::kHostBrief;
  figures.back().has_too_few_values = latency.count && *latency.count < records::values_needed(0.99);
  // In an open loop the rate is what was asked for.
  if (!s.rate) add("requests", kPerSecond, s.achieved_rate, spread_of_rate(seconds, s.key));
  if (s.ttft_ms)
    add("first token p50", "ms", s.ttft_ms->p50,
        {.low = s.ttft_ms->p50_low, .high = s.ttft_ms->p50_high, .count = s.ttft_ms->count});
  if (s.tpot_ms)
    add("time a token p50", "ms", s.tpot_ms->p50,
        {.low = s.tpot_ms->p50_low, .high = s.tpot_ms->p50_high, .count = s.tpot_ms->count});
}

}  // namespace

std::vector<StoredFigure> stored_figures(const Run& run) {
  std::vector<StoredFigure> figures;
  const std::vector<records::Second> seconds = run.all<records::Second>();
  for (const records::Summary& summary : run.all<records::Summary>())
    add_load_figures(summary, seconds, figures);
  return figures;
}

}  // namespace fullwarp::load
