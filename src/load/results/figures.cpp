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
struct SecondSamples {
  std::vector<double> p50_ms, p99_ms;
  /// From the first reply on.
  std::vector<double> done;
  std::size_t until_last_send = 0;

  void add(const records::Second& second) {
    if (second.sent > 0 && second.latency_p50_ms > 0) p50_ms.push_back(second.latency_p50_ms.value_or(0));
    if (second.sent > 0 && second.latency_p99_ms > 0) p99_ms.push_back(second.latency_p99_ms.value_or(0));
    if (done.empty() && second.done.value_or(0) == 0) return;
    done.push_back(static_cast<double>(second.done.value_or(0)));
    if (second.sent > 0) until_last_send = done.size();
  }
};

/// A second in which nothing ended is part of the rate, but a ratio cannot have a zero. So the samples are
/// stretches of seconds, from the first reply to the last send.
Spread spread_of_rate(std::span<const double> done) {
  std::vector<double> rates(std::min<std::size_t>(done.size(), kMostInRange));
  for (std::size_t i = 0; i < rates.size(); ++i) {
    const std::size_t first = i * done.size() / rates.size();
    const std::size_t end = (i + 1) * done.size() / rates.size();
    rates[i] = measure::mean_of(done.subspan(first, end - first));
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

void add_load_figures(const records::Summary& s, const SecondSamples& seconds,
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
  add("latency p50", "ms", latency.p50, range_of(seconds.p50_ms));
  add("latency p99", "ms", latency.p99, range_of(seconds.p99_ms));
  figures.back().between_runs = between_runs::kHostBrief;
  figures.back().has_too_few_values = latency.count && *latency.count < records::values_needed(0.99);
  // In an open loop the rate is what was asked for.
  if (!s.rate)
    add("requests", kPerSecond, s.achieved_rate,
        spread_of_rate(std::span(seconds.done).first(seconds.until_last_send)));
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
  std::map<records::LoadKey, SecondSamples> seconds;
  run.for_each<records::Second>([&](const records::Second& second) { seconds[second.key].add(second); });
  for (const records::Summary& summary : run.all<records::Summary>())
    add_load_figures(summary, seconds[summary.key], figures);
  return figures;
}

}  // namespace fullwarp::load
