#include "load/results/results.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/text.hpp"
#include "base/units.hpp"
#include "load/results/records.hpp"
#include "report/cells.hpp"

namespace fullwarp::load {

using namespace report;

namespace {

using records::Distribution;
using records::Summary;

/// Empty also for a percentile of too few values to show it.
records::Number part_of(const std::optional<Distribution>& times, records::Number Distribution::* part) {
  if (!times) return std::nullopt;
  for (const auto& [percentile, quantile] :
       {std::pair(&Distribution::p90, 0.9), {&Distribution::p99, 0.99}, {&Distribution::p999, 0.999}}) {
    if (part == percentile && times->count && times->count < records::values_needed(quantile))
      return std::nullopt;
  }
  return *times.*part;
}

std::string load_label(const Summary& summary) {
  if (summary.key.load) return *summary.key.load;
  return summary.key.step ? fmt::format("{:g}/s", summary.rate.value_or(0)) : "";
}

std::string describe_counts(const Summary& s) {
  return fmt::format("{} scheduled, {} sent, {} ok, {} failed{}; at most {} in flight",
                     count_cell(s.scheduled), count_cell(s.sent), count_cell(s.ok), count_cell(s.failed),
                     s.unfinished > 0 ? fmt::format(", {} unfinished", count_cell(s.unfinished)) : "",
                     count_cell(s.peak_in_flight));
}

std::string describe_payload(const Summary& s) {
  if (!s.request_bytes) return s.payload.value_or("");
  // A stored file may hold any number, and the cast must not overflow.
  const auto bytes = static_cast<std::size_t>(std::clamp(*s.request_bytes, 0.0, 1e18));
  return fmt::format("{}; {} a request", s.payload.value_or(""), format_bytes(bytes));
}

std::string describe_client(const Summary& s) {
  std::vector<std::string> parts;
  if (s.client_cpu_percent) parts.push_back(fmt::format("{:.0f}% of a core", *s.client_cpu_percent));
  if (s.client_peak_mib) parts.push_back(memory_cell(s.client_peak_mib));
  if (s.connections) parts.push_back(fmt::format("{} connections", *s.connections));
  return join(parts, ", ");
}

std::string describe_limit(const Summary& s) {
  if (!s.limit) return "none seen";
  return fmt::format(
      "{}{}: {}. {}",
      s.client_limited == true ? "CLIENT-LIMITED, so these figures are not the server's. " : "", *s.limit,
      s.limit_reason.value_or(""), s.remedy.value_or(""));
}

std::string describe_result(const records::ObjectiveResult& result) {
  const std::string measured =
      result.unit == "ms" ? time_cell(result.measured) : figure_cell(result.measured, "%");
  if (result.reason)
    return fmt::format("{} NOT MET{}: {}", result.objective, result.measured ? " (" + measured + ")" : "",
                       *result.reason);
  return fmt::format("{} {} ({})", result.objective, result.met ? "met" : "MISSED",
                     result.measured ? measured : "nothing to measure");
}

Table times_table(const Summary& s) {
  Table table{
      .columns = {
          {"", kLeft}, {"mean"}, {"p50"}, {"p90"}, {"p99"}, {"p99.9"}, {"max"}, {"p99, 95% interval"}}};
  const auto add = [&](const char* name, const std::optional<Distribution>& d) {
    if (!d) return;
    table.rows.push_back(
        {name, time_cell(d->mean), time_cell(d->p50), time_cell(part_of(d, &Distribution::p90)),
         time_cell(part_of(d, &Distribution::p99)), time_cell(part_of(d, &Distribution::p999)),
         time_cell(d->max),
         d->p99_low && d->p99_high ? time_cell(d->p99_low) + " – " + time_cell(d->p99_high) : ""});
  };
  add("latency", s.latency_ms);
  add("service", s.service_ms);
  add("queue", s.queue_ms);
  add("send lag", s.send_lag_ms);
  add("first token", s.ttft_ms);
  if (part_of(s.first_answer_ms, &Distribution::mean) != part_of(s.ttft_ms, &Distribution::mean))
    add("first answer token", s.first_answer_ms);
  add("time a token", s.tpot_ms);
  add("gap between chunks", s.chunk_gap_ms);
  table.drop_empty_columns();
  return table;
}

Section result_section(const Summary& s) {
  Section section{.title = "Load" + (load_label(s).empty() ? "" : " " + load_label(s))};
  const auto fact = [&](const char* name, const std::string& value) {
    if (!value.empty()) section.facts.emplace_back(name, value);
  };
  fact("server",
       fmt::format("{} ({}{})", s.url.value_or(""), s.api.value_or(""), s.model ? ", " + *s.model : ""));
  fact("schedule", s.schedule.value_or(""));
  fact("payload", describe_payload(s));
  fact("requests", describe_counts(s));
  if (s.elapsed_s)
    fact("time", fmt::format("{:.3f} s{}", *s.elapsed_s,
                             s.planned_s ? fmt::format(", of {:.3f} planned", *s.planned_s) : ""));
  fact("a second",
       fmt::format("{} sent, {} ok{}", figure_cell(s.send_rate), figure_cell(s.achieved_rate),
                   s.goodput ? ", " + figure_cell(s.goodput) + " within the objectives (goodput)" : ""));
  if (s.output_tokens)
    fact("tokens",
         fmt::format("{} out{}{}", *s.output_tokens,
                     s.output_tokens_per_s ? ", " + figure_cell(s.output_tokens_per_s) + " a second" : "",
                     s.input_tokens ? fmt::format("; {} in", *s.input_tokens) : ""));
  fact("client", describe_client(s));
  for (const records::ObjectiveResult& result : s.objectives) fact("objective", describe_result(result));
  for (const records::ErrorCount& error : s.errors)
    fact("failed", fmt::format("{} × {}{}", error.count, error.cause,
                               error.example.value_or("").empty() ? "" : ": " + error.example.value_or("")));
  fact("limit", describe_limit(s));

  if (Table times = times_table(s); !times.rows.empty()) section.tables.push_back(std::move(times));
  if (s.failed > 0 && s.ok > 0)
    section.notes.emplace_back("The times are those of the requests that succeeded.");
  if (s.latency_ms && !part_of(s.latency_ms, &Distribution::p99))
    section.notes.emplace_back("A p99 takes at least 100 requests, and a p90 at least 10.");
  if (s.tpot_unknown && s.ttft_ms)
    section.notes.push_back(fmt::format("The time a token is not known where {}.", *s.tpot_unknown));
  section.notes.insert(section.notes.end(), s.warnings.begin(), s.warnings.end());
  return section;
}

const char* objectives_cell(const Summary& s) {
  const auto may_be_met = [](const records::ObjectiveResult& result) {
    return result.met || result.requests_needed;
  };
  if (s.objectives.empty()) return "";
  if (std::ranges::all_of(s.objectives, &records::ObjectiveResult::met)) return "met";
  return std::ranges::all_of(s.objectives, may_be_met) ? "too few requests" : "missed";
}

Section overview_section(const std::vector<Summary>& summaries) {
  Section section{.title = "Load"};
  Table table{.columns = {{"load", kLeft},
                          {"asked/s"},
                          {"ok/s"},
                          {"goodput"},
                          {"failed"},
                          {"p50"},
                          {"p99"},
                          {"max"},
                          {"first token p50"},
                          {"first token p99"},
                          {"tokens/s"},
                          {"send lag p99"},
                          {"objectives", kLeft},
                          {"limit", kLeft}}};
  Chart chart{.title = "Latency", .unit = "ms", .series = {{"p50"}, {"p99"}}, .logarithmic = true};
  for (const Summary& s : summaries) {
    const bool has_p99 = part_of(s.latency_ms, &Distribution::p99).has_value();
    table.rows.push_back(
        {s.key.load.value_or(""), figure_cell(s.rate), figure_cell(s.achieved_rate), figure_cell(s.goodput),
         count_cell(s.failed), time_cell(part_of(s.latency_ms, &Distribution::p50)),
         time_cell(part_of(s.latency_ms, &Distribution::p99)),
         has_p99 ? "" : time_cell(part_of(s.latency_ms, &Distribution::max)),
         has_p99 ? "" : time_cell(part_of(s.ttft_ms, &Distribution::p50)),
         time_cell(part_of(s.ttft_ms, &Distribution::p99)), figure_cell(s.output_tokens_per_s),
         time_cell(part_of(s.send_lag_ms, &Distribution::p99)), objectives_cell(s), s.limit.value_or("")});
    chart.labels.push_back(load_label(s));
    chart.series[0].values.push_back(part_of(s.latency_ms, &Distribution::p50));
    chart.series[1].values.push_back(part_of(s.latency_ms, &Distribution::p99));
  }
  table.drop_empty_columns();
  section.tables.push_back(std::move(table));
  section.charts.push_back(std::move(chart));
  return section;
}

std::string describe_capacity(const records::Capacity& capacity) {
  const std::string objective = capacity.objective.value_or("the objective");
  if (capacity.fell_behind == true) {
    const std::string behind =
        fmt::format("At {:g} a second the server falls behind, so it meets {} only for a while.",
                    capacity.failed_rate.value_or(0), objective);
    return capacity.max_rate
               ? fmt::format("The highest rate that holds is {:g} a second. {}", *capacity.max_rate, behind)
               : "No rate holds. " + behind;
  }
  if (!capacity.max_rate)
    return fmt::format("No rate meets {}, down to {:g} a second.", objective,
                       capacity.failed_rate.value_or(0));
  return fmt::format("The highest rate that meets {} is {:g} a second{}.{}", objective, *capacity.max_rate,
                     capacity.failed_rate ? fmt::format("; {:g} does not", *capacity.failed_rate) : "",
                     capacity.client_limited == true
                         ? " That step was limited by the client or the link, so the server may take more."
                         : "");
}

/// For the survey's one screen.
Section brief_section(const Summary& s) {
  return {
      .title = "Load client",
      .notes = {fmt::format(
          "{}, to a built-in server: {} of {} ok; send lag p50 {}, p99 {}{}", s.schedule.value_or(""),
          count_cell(s.ok), count_cell(s.scheduled), time_cell(part_of(s.send_lag_ms, &Distribution::p50)),
          time_cell(part_of(s.send_lag_ms, &Distribution::p99)), s.limit ? "; limited by " + *s.limit : "")}};
}

/// On a terminal, a step of a sweep that went well is only a row of the overview.
bool needs_own_section(const Summary& s) {
  return !s.key.step || s.failed > 0 || s.client_limited == true || !s.warnings.empty() ||
         std::ranges::any_of(s.objectives, [](const records::ObjectiveResult& result) {
           return result.reason && !result.requests_needed;
         });
}

std::string seconds_title(const Summary* summary) {
  if (summary == nullptr) return "By the second, of a load that did not end";
  return load_label(*summary).empty() ? "By the second" : "By the second, " + load_label(*summary);
}

/// The records of one load, or of one step of it.
struct Step {
  records::LoadKey key;
  const Summary* summary = nullptr;
  std::vector<records::Second> seconds{};
};

std::vector<Step> steps_of(const std::vector<Summary>& summaries, std::vector<records::Second> seconds) {
  std::vector<Step> steps;
  std::map<std::pair<records::Text, records::Count>, std::size_t> places;
  const auto step_of = [&](const records::LoadKey& key) -> Step& {
    const auto [place, is_new] = places.try_emplace({key.load, key.step}, steps.size());
    return is_new ? steps.emplace_back(Step{key}) : steps[place->second];
  };
  for (const Summary& summary : summaries) step_of(summary.key).summary = &summary;
  // A run that was killed has seconds, and no summary.
  for (records::Second& second : seconds) step_of(second.key).seconds.push_back(std::move(second));
  return steps;
}

}  // namespace

std::vector<Section> load_sections(const Run& run, Detail detail) {
  std::vector<Summary> summaries = run.all<Summary>();
  const std::vector<records::Telemetry> telemetry = run.all<records::Telemetry>();
  if (detail == Detail::summary)
    return summaries.empty() ? std::vector<Section>() : std::vector{brief_section(summaries.front())};

  std::map<records::Count, std::vector<records::Telemetry>> readings;
  for (const records::Telemetry& reading : telemetry) readings[reading.step].push_back(reading);
  std::vector<Section> sections;
  for (const auto& [key, summary, seconds] : steps_of(summaries, run.all<records::Second>())) {
    const bool has_summary = summary != nullptr;
    Section by_second{.title = seconds_title(summary)};
    if (!key.step || detail == Detail::everything || !has_summary)
      add_seconds(seconds, readings[key.step], by_second);
    // On a terminal the result comes last, where it stays in view.
    if (has_summary && detail == Detail::everything) sections.push_back(result_section(*summary));
    sections.push_back(std::move(by_second));
    if (has_summary && detail != Detail::everything && needs_own_section(*summary))
      sections.push_back(result_section(*summary));
  }
  sections.push_back(telemetry_section(telemetry));

  const std::vector<records::Capacity> capacities = run.all<records::Capacity>();
  if (std::ranges::any_of(summaries, [](const Summary& s) { return s.key != records::LoadKey{}; })) {
    if (!capacities.empty()) std::ranges::stable_sort(summaries, {}, &Summary::rate);
    Section overview = overview_section(summaries);
    for (const records::Capacity& capacity : capacities) {
      overview.notes.push_back(describe_capacity(capacity));
      if (capacity.reason)
        overview.notes.push_back(
            fmt::format("At {:g} a second, {}.", capacity.failed_rate.value_or(0), *capacity.reason));
    }
    sections.insert(detail == Detail::everything ? sections.begin() : sections.end(), std::move(overview));
  }
  return sections;
}

}  // namespace fullwarp::load
