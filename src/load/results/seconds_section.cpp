#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/arithmetic.hpp"
#include "base/text.hpp"
#include "load/results/records.hpp"
#include "load/results/results.hpp"
#include "measure/statistics.hpp"
#include "report/cells.hpp"

namespace fullwarp::load {

using namespace report;

namespace {

using records::Second;
using records::Telemetry;

/// Counts add up, and times keep the worst. Each group is named by its first second.
std::vector<Second> folded(const std::vector<Second>& seconds, std::size_t group) {
  std::vector<Second> groups;
  for (std::size_t i = 0; i < seconds.size(); ++i) {
    const Second& next = seconds[i];
    if (i % group == 0) {
      groups.push_back(next);
      continue;
    }
    Second& sum = groups.back();
    const auto is_uncounted = [](const Second& s) { return s.done > s.failed && !s.output_tokens; };
    const bool has_uncounted = is_uncounted(sum) || is_uncounted(next);
    for (const auto count :
         {&Second::scheduled, &Second::sent, &Second::done, &Second::failed, &Second::output_tokens}) {
      if (const records::Count more = next.*count) sum.*count = (sum.*count).value_or(0) + *more;
    }
    for (const auto time :
         {&Second::last_send_s, &Second::latency_p50_ms, &Second::latency_p99_ms, &Second::send_lag_max_ms})
      sum.*time = std::max(sum.*time, next.*time);
    sum.in_flight = next.in_flight;
    if (has_uncounted) sum.output_tokens.reset();
  }
  return groups;
}

/// The p99 of a second with too few requests is its maximum, and is shown as that. This keeps one of the two.
std::vector<Second> with_tails(std::vector<Second> seconds, bool are_p99) {
  for (Second& second : seconds) {
    if (records::shows_p99(second) != are_p99) second.latency_p99_ms.reset();
  }
  return seconds;
}

Table seconds_table(const std::vector<Second>& seconds, const std::vector<Second>& maxima) {
  Table table{.columns = {{"second"},
                          {"scheduled"},
                          {"sent"},
                          {"done"},
                          {"failed"},
                          {"in flight"},
                          {"last send"},
                          {"p50"},
                          {"p99"},
                          {"max"},
                          {"worst send lag"},
                          {"tokens"}}};
  for (std::size_t i = 0; i < seconds.size(); ++i) {
    const Second& s = seconds[i];
    table.rows.push_back({std::to_string(s.second), count_cell(s.scheduled), count_cell(s.sent),
                          count_cell(s.done), count_cell(s.failed), count_cell(s.in_flight),
                          s.last_send_s ? fmt::format("{:.3f} s", *s.last_send_s) : "",
                          time_cell(s.latency_p50_ms), time_cell(s.latency_p99_ms),
                          time_cell(maxima[i].latency_p99_ms), time_cell(s.send_lag_max_ms),
                          count_cell(s.output_tokens)});
  }
  table.drop_empty_columns();
  return table;
}

Chart over_time(std::string title, std::string unit, const std::vector<Second>& seconds) {
  Chart chart{.title = std::move(title), .unit = std::move(unit), .lines_over = "second"};
  for (const Second& second : seconds) chart.labels.push_back(std::to_string(second.second));
  return chart;
}

template <class Value>
Series series_of(std::string name, const std::vector<Second>& seconds,
                 std::optional<Value> Second::* member) {
  Series series{std::move(name)};
  for (const Second& second : seconds) series.values.emplace_back(second.*member);
  return series;
}

void add_gpu_chart(Chart chart, const std::vector<Second>& seconds, const std::vector<Telemetry>& telemetry,
                   records::Number Telemetry::* member, Section& section) {
  std::map<std::string, std::map<std::int64_t, records::Number>> by_device;
  for (const Telemetry& reading : telemetry) {
    if (reading.*member) by_device[reading.device.value_or("")][reading.second] = reading.*member;
  }
  for (auto& [device, readings] : by_device) {
    Series& series = chart.series.emplace_back(Series{device});
    for (const Second& second : seconds) series.values.push_back(readings[second.second]);
  }
  if (!chart.series.empty()) section.charts.push_back(std::move(chart));
}

records::Number median_reading(const std::vector<const Telemetry*>& readings,
                               records::Number Telemetry::* member) {
  std::vector<double> values;
  for (const Telemetry* reading : readings) {
    if (const records::Number& value = reading->*member) values.push_back(*value);
  }
  return values.empty() ? records::Number() : measure::median(values);
}

records::Number highest_reading(const std::vector<const Telemetry*>& readings,
                                records::Number Telemetry::* member) {
  records::Number highest;
  for (const Telemetry* reading : readings) highest = std::max(highest, reading->*member);
  return highest;
}

}  // namespace

void add_seconds(const std::vector<Second>& seconds, const std::vector<Telemetry>& telemetry,
                 Section& section) {
  if (seconds.empty()) return;
  constexpr std::size_t kMostRows = 120;
  constexpr std::size_t kMostPoints = 3600;
  const std::size_t group = ceil_div(seconds.size(), kMostRows);
  const std::vector<Second> with_p99 = with_tails(seconds, true);
  const std::vector<Second> with_max = with_tails(seconds, false);
  section.tables.push_back(seconds_table(folded(with_p99, group), folded(with_max, group)));
  if (group > 1)
    section.notes.push_back(fmt::format(
        "Each row is {} seconds, with the times of its worst. The records have every second.", group));

  const std::size_t span = ceil_div(seconds.size(), kMostPoints);
  const std::vector<Second> points = folded(with_p99, span);
  Chart& requests = section.charts.emplace_back(
      over_time("Requests", span == 1 ? "a second" : fmt::format("in {} seconds", span), points));
  requests.series = {series_of("scheduled", points, &Second::scheduled),
                     series_of("sent", points, &Second::sent), series_of("done", points, &Second::done),
                     series_of("failed", points, &Second::failed)};
  Chart& times = section.charts.emplace_back(over_time("Latency", "ms", points));
  times.series = {series_of("worst send lag", points, &Second::send_lag_max_ms),
                  series_of("p50", points, &Second::latency_p50_ms),
                  series_of("p99", points, &Second::latency_p99_ms),
                  series_of("max", folded(with_max, span), &Second::latency_p99_ms)};
  std::erase_if(times.series, [](const Series& series) {
    return std::ranges::none_of(series.values, &records::Number::has_value);
  });
  section.charts.emplace_back(over_time("In flight", "requests", points)).series = {
      series_of("in flight", points, &Second::in_flight)};
  add_gpu_chart(over_time("This machine's GPUs, busy", "%", points), points, telemetry,
                &Telemetry::utilization_percent, section);
  add_gpu_chart(over_time("This machine's GPUs, power", "W", points), points, telemetry, &Telemetry::power_w,
                section);
}

Section telemetry_section(const std::vector<Telemetry>& telemetry) {
  Section section{.title = "This machine's GPUs during the load"};
  std::map<std::pair<records::Count, std::string>, std::vector<const Telemetry*>> groups;
  for (const Telemetry& reading : telemetry)
    groups[{reading.step, reading.device.value_or("")}].push_back(&reading);
  Table table{.columns = {{"step"},
                          {"GPU", kLeft},
                          {"median busy"},
                          {"median power"},
                          {"median clock"},
                          {"most memory"},
                          {"hottest"},
                          {"held back by", kLeft}}};
  for (const auto& [key, readings] : groups) {
    std::set<std::string> reasons;
    for (const Telemetry* reading : readings) {
      for (const std::string& reason : reading->throttle_reasons.value_or(std::vector<std::string>()))
        reasons.insert(reason);
    }
    table.rows.push_back({count_cell(key.first), key.second,
                          figure_cell(median_reading(readings, &Telemetry::utilization_percent), "%"),
                          figure_cell(median_reading(readings, &Telemetry::power_w), " W"),
                          figure_cell(median_reading(readings, &Telemetry::sm_clock_mhz), " MHz"),
                          memory_cell(highest_reading(readings, &Telemetry::memory_used_mib)),
                          figure_cell(highest_reading(readings, &Telemetry::temperature_c), " °C"),
                          join(std::vector(reasons.begin(), reasons.end()), ", ")});
  }
  table.drop_empty_columns();
  if (!table.rows.empty()) section.tables.push_back(std::move(table));
  return section;
}

}  // namespace fullwarp::load
