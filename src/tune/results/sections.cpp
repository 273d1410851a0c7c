#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "report/cells.hpp"
#include "tune/results/results.hpp"

namespace fullwarp::tune {
namespace {

using report::kLeft;
using Trials = std::vector<records::Trial>;

std::string latency_name(const Trials& trials) {
  const auto named =
      std::ranges::find_if(trials, [](const records::Trial& trial) { return trial.latency.has_value(); });
  return named == trials.end() ? "latency" : named->latency.value_or("");
}

std::string unit_of(const Trials& trials) {
  const auto measured = std::ranges::find_if(trials, &records::Trial::is_result);
  return measured == trials.end() ? "" : measured->unit.value_or("");
}

std::string remark_on(const records::Trial& trial) {
  if (!trial.is_result()) return trial.status + ": " + trial.reason.value_or("");
  if (trial.reason) return *trial.reason;
  if (trial.runs == 0) return "dropped after the warm-up";
  return trial.confirms ? "to confirm" : "";
}

report::Table trials_table(const std::string& caption, const Trials& trials) {
  report::Table table{caption,
                      {{"trial"},
                       {"setting", kLeft},
                       {unit_of(trials)},
                       {latency_name(trials)},
                       {"concurrency"},
                       {"rate"},
                       {"", kLeft}},
                      {}};
  const auto level_cell = [](const records::Number& level) {
    return level ? fmt::format("{:g}", *level) : "";
  };
  for (const records::Trial& trial : trials) {
    table.rows.push_back({std::to_string(trial.trial), params_cell(trial.params),
                          report::figure_cell(trial.value), report::time_cell(trial.latency_ms),
                          level_cell(trial.concurrency), level_cell(trial.rate), remark_on(trial)});
  }
  return table;
}

/// The first few of the search's, with each setting once.
Trials first_distinct(const Trials& trials, bool are_results) {
  constexpr std::size_t kOnScreen = 5;
  Trials kept;
  for (const records::Trial& trial : trials) {
    if (kept.size() < kOnScreen && trial.is_result() == are_results &&
        std::ranges::count(kept, trial.setting, &records::Trial::setting) == 0)
      kept.push_back(trial);
  }
  return kept;
}

report::Chart trials_chart(const Trials& trials, const std::optional<Record>& winner) {
  report::Chart chart{
      .title = "Throughput against latency, for each trial",
      .unit = unit_of(trials),
      .series = {{"misses the objective", {}}, {"meets it", {}}, {"baseline", {}}, {"winner", {}}},
      .places_unit = latency_name(trials) + ", ms"};
  for (const records::Trial& trial : trials) {
    if (!trial.value || !(trial.latency_ms > 0)) continue;
    chart.labels.push_back(params_cell(trial.params));
    chart.places.push_back(trial.latency_ms.value_or(0));
    std::size_t group = trial.meets_slo == false ? 0 : 1;
    if (trial.setting == 0) group = 2;
    if (winner && params_cell(*winner) == chart.labels.back()) group = 3;
    for (std::size_t i = 0; i < chart.series.size(); ++i)
      chart.series[i].values.push_back(i == group ? trial.value : std::nullopt);
  }
  return chart;
}

report::Section trials_section(const Trials& trials, const std::optional<Record>& winner,
                               report::Detail detail) {
  report::Section section{.title = "Trials", .charts = {trials_chart(trials, winner)}};
  if (detail == report::Detail::everything) {
    section.add_table(trials_table("", trials));
    return section;
  }
  Trials sorted = trials;
  std::ranges::stable_sort(sorted, std::greater(), [](const records::Trial& trial) {
    return std::pair(trial.meets_slo != false, trial.value);
  });
  section.add_table(trials_table("the best", first_distinct(sorted, true)));
  const auto failures =
      static_cast<std::size_t>(std::ranges::count(trials, false, &records::Trial::is_result));
  section.add_table(trials_table(fmt::format("{} of {} did not work", failures, trials.size()),
                                 first_distinct(trials, false)));
  return section;
}

report::Section parameters_section(const std::vector<records::TunedParameter>& parameters) {
  report::Section section{.title = "Parameters"};
  report::Table table{"which matter, as estimated from the trials",
                      {{"parameter", kLeft},
                       {"chosen", kLeft},
                       {"worst", kLeft},
                       {"its loss"},
                       {"likely to fail or miss", kLeft},
                       {"unknown", kLeft}},
                      {}};
  report::Chart chart{
      .title = "Throughput lost with each parameter's worst value", .unit = "%", .series = {{"loss", {}}}};
  for (const records::TunedParameter& parameter : parameters) {
    const double loss = parameter.loss_percent.value_or(0);
    const double error = parameter.loss_error_percent.value_or(0);
    constexpr double kLeastPercent = 2;
    constexpr double kLittlePercent = 8;
    const bool matters = loss >= std::max(kLeastPercent, 2 * error);
    std::string cell = loss + error < kLittlePercent ? "little" : "unclear";
    if (matters) cell = fmt::format("{:.0f}%", loss);
    table.rows.push_back({parameter.name, parameter.best, matters ? parameter.worst.value_or("") : "",
                          parameter.loss_percent ? cell : "", join(parameter.unusable, ", "),
                          join(parameter.untried, ", ")});
    if (!matters) continue;
    chart.labels.push_back(parameter.name);
    chart.series.front().values.emplace_back(loss);
  }
  section.add_table(std::move(table));
  if (!parameters.empty()) section.charts = {chart};
  return section;
}

}  // namespace

std::vector<report::Section> tuning_sections(const Run& run, report::Detail detail) {
  const Trials trials = run.all<records::Trial>();
  const std::vector<records::Tuning> tunings = run.all<records::Tuning>();
  if (trials.empty() && tunings.empty()) return {};
  const records::Tuning tuning = tunings.empty() ? records::Tuning() : tunings.back();
  report::Section result{.title = "Result"};
  if (!tunings.empty()) {
    result.facts = {{"search", fmt::format("{} of {} settings, in {} and {}", tuning.settings_tried,
                                           tuning.settings, report::counted(trials.size(), "trial"),
                                           report::seconds_cell(tuning.elapsed_s))},
                    {"load", tuning.load.value_or("")}};
    if (tuning.baseline_value)
      result.facts.emplace_back("baseline",
                                report::figure_cell(tuning.baseline_value, " " + tuning.unit.value_or("")));
  }
  // A report has these in its summary.
  if (detail != report::Detail::everything) result.notes = tuning_verdict(run);
  report::Section command{.title = "Command"};
  if (tuning.command) command.notes = {*tuning.command};
  const report::Section parameters = parameters_section(run.all<records::TunedParameter>());
  const report::Section tried = trials_section(trials, tuning.params, detail);
  if (detail == report::Detail::everything) return {command, result, tried, parameters};
  return {tried, parameters, result, command};
}

report::Provider results_provider() {
  return {.kinds = report::kinds_of<records::Trial, records::TunedParameter, records::Tuning>(),
          .sections = tuning_sections,
          .verdict = tuning_verdict};
}

}  // namespace fullwarp::tune
