#include "compare/results/records.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "base/names.hpp"
#include "base/text.hpp"
#include "compare/results/results.hpp"
#include "measure/statistics.hpp"
#include "measure/timing.hpp"
#include "measure/verdict.hpp"
#include "report/cells.hpp"
#include "report/timing_notes.hpp"

namespace fullwarp::compare {

using namespace report;

namespace {

/// Four digits, since a verdict may turn on the fourth.
std::string value_cell(const records::Number& value, const records::Text& unit) {
  if (!value || unit == "ms") return time_cell(value);
  const std::string digits =
      *value >= 1e3 && *value < 1e15 ? fmt::format("{:.0f}", *value) : fmt::format("{:.4g}", *value);
  return unit ? digits + " " + *unit : digits;
}

std::string change_cell(const records::Number& ratio) {
  if (!ratio) return "";
  constexpr double kEasierAsAFactor = 10;
  if (*ratio >= kEasierAsAFactor) return figure_cell(ratio, "×");
  const double percent = 100 * (*ratio - 1);
  return std::abs(percent) < 0.05 ? "0.0%" : fmt::format("{:+.1f}%", percent);
}

/// Results that an earlier release stored may have intervals of any width.
std::string interval_cell(const records::Verdict& v) {
  if (!v.ratio_low || !v.ratio_high || !measure::is_informative({*v.ratio_low, *v.ratio_high})) return "";
  return change_cell(v.ratio_low) + " to " + change_cell(v.ratio_high);
}

/// The other inconclusive verdicts have a finding with their own remedy.
bool is_hidden_by_noise(const records::Verdict& v) {
  namespace warning = records::warning;
  constexpr std::array<std::string_view, 3> kOtherCauses{warning::kDisturbed, warning::kBackgroundJobs,
                                                         warning::kSameCommand};
  return v.result == "inconclusive" && v.ratio &&
         std::ranges::find_first_of(v.warnings, kOtherCauses) == v.warnings.end();
}

std::string verdict_warnings_cell(std::vector<std::string> warnings) {
  namespace warning = records::warning;
  constexpr auto kWords = std::to_array<Named<std::string_view>>({
      {"changed during the runs", warning::kDrifting},
      {"too short to time", warning::kTooShort},
      {"left background jobs", warning::kBackgroundJobs},
      {"includes loading the model", warning::kWholeProcess},
      {"same settings", warning::kSameSettings},
      {"same command", warning::kSameCommand},
      {"printed several values", warning::kSeveralValues},
      {"only in the baseline", warning::kUnmatched},
      {"one side failed", warning::kNoFigure},
      {"not measured cleanly", warning::kDisturbed},
  });
  std::erase(warnings, warning::kNotInterleaved);
  for (const auto& [words, name] : kWords) std::ranges::replace(warnings, name, words);
  return warnings_cell(std::move(warnings));
}

std::string describe_verdict(const records::Verdict& v) {
  const std::string b = quote(v.b.value_or("B"));
  const std::string a = quote(v.a.value_or("A"));
  std::string claim = fmt::format("{} is {} than {}", b, v.result, a);
  if (v.result == "same") claim = fmt::format("{} is the same as {}", b, a);
  if (v.result == "inconclusive") claim = fmt::format("It is not clear whether {} differs from {}", b, a);
  if (v.metric && v.metric != "metric") claim += " in " + *v.metric;
  if (!v.ratio) return claim + ".";
  return fmt::format("{}: {} against {} ({}).", claim, value_cell(v.b_median, v.unit),
                     value_cell(v.a_median, v.unit), change_cell(v.ratio));
}

/// A name that every row would repeat goes into the caption instead.
template <class Struct>
std::optional<std::string> shared_by(const std::vector<Struct>& all, records::Text Struct::* field) {
  std::set<std::string> values;
  for (const Struct& one : all) values.insert((one.*field).value_or(""));
  return values.size() == 1 ? std::optional(*values.begin()) : std::nullopt;
}

Table variants_table(const std::vector<records::Variant>& variants) {
  const auto metric = shared_by(variants, &records::Variant::metric);
  Table table{.caption = metric.value_or(""),
              .columns = {{"variant", kLeft},
                          {"metric", kLeft},
                          {"median"},
                          {"min"},
                          {"max"},
                          {"runs"},
                          {"peak host memory"},
                          {"peak GPU memory"},
                          {"GPU energy"},
                          {"GPU clock, MHz"},
                          {"clock held down by", kLeft}}};
  for (const records::Variant& v : variants) {
    const records::Usage& usage = v.usage;
    table.rows.push_back({v.name, metric ? "" : v.metric.value_or(""), value_cell(v.median, v.unit),
                          value_cell(v.min, v.unit), value_cell(v.max, v.unit), count_cell(v.runs),
                          memory_cell(usage.peak_host_mib), memory_cell(usage.peak_gpu_mib),
                          figure_cell(usage.energy_j, " J"), figure_cell(usage.sm_clock_mhz),
                          usage.throttle_reasons ? clock_limits_cell(*usage.throttle_reasons) : ""});
  }
  return table;
}

/// Metrics may differ a hundredfold, so each has a chart of its own.
std::vector<Chart> variant_charts(const std::vector<records::Variant>& variants) {
  std::vector<Chart> charts;
  for (const records::Variant& v : variants) {
    const std::string title = v.metric.value_or("metric");
    auto chart = std::ranges::find(charts, title, &Chart::title);
    if (chart == charts.end())
      chart = charts.insert(chart, {.title = title, .unit = v.unit.value_or(""), .series = {{"median"}}});
    chart->labels.push_back(v.name);
    chart->series.front().values.push_back(v.median);
  }
  return charts;
}

/// What only some verdicts have is listed with their metrics.
std::vector<std::string> context_notes(const std::vector<records::Verdict>& verdicts) {
  std::map<std::string, std::vector<std::string>> metrics_by_difference;
  for (const records::Verdict& v : verdicts) {
    for (const std::string& difference : v.context_differences)
      metrics_by_difference[difference].push_back(v.metric.value_or(""));
  }
  std::vector<std::string> notes;
  for (const auto& [difference, metrics] : metrics_by_difference) {
    const std::string where =
        metrics.size() == 1 ? metrics.front() : fmt::format("{} figures", metrics.size());
    notes.push_back(fmt::format("The two runs differ in {}{}", difference,
                                metrics.size() == verdicts.size() ? "" : " (" + where + ")"));
  }
  if (notes.empty() && verdicts.front().interleaved == false)
    notes.emplace_back(
        "The two runs had the same hardware, software and settings, as far as they were recorded.");
  return notes;
}

/// All that a comparison leaves when it is killed.
Section unfinished_section(const Run& run) {
  std::map<std::pair<std::string, std::string>, std::vector<double>> series;
  run.for_each<records::Sample>([&](const records::Sample& sample) {
    if (!sample.warmup) series[{sample.variant, sample.metric}].push_back(sample.value);
  });
  std::vector<records::Variant> variants;
  for (const auto& [names, values] : series) {
    records::Variant& variant = variants.emplace_back(records::Variant{.name = names.first});
    variant.metric = names.second;
    if (names.second == records::kWallTime) variant.unit = "ms";
    variant.runs = std::ssize(values);
    variant.median = measure::median(values);
    variant.min = std::ranges::min(values);
    variant.max = std::ranges::max(values);
  }
  Section section{.title = "Variants", .notes = {"The comparison did not end, so there is no verdict."}};
  section.add_table(variants_table(variants));
  section.charts = variant_charts(variants);
  return section;
}

}  // namespace

Section variants_section(const Run& run, Detail detail) {
  const std::vector<records::Variant> variants = run.all<records::Variant>();
  if (variants.empty()) return run.count<records::Sample>() == 0 ? Section() : unfinished_section(run);
  Section section{.title = "Variants"};
  std::vector<records::Variant> measured;
  std::set<std::string> seen;
  for (const records::Variant& v : variants) {
    if (v.median) measured.push_back(v);
    if (!seen.insert(v.name).second) continue;
    if (detail == Detail::everything && v.command && (v.command != v.name || !v.environment.empty()))
      section.facts.emplace_back(v.name, trim(join(v.environment, " ") + " " + *v.command));
    if (v.median) continue;
    const std::string tail = v.stderr_tail.value_or("");
    section.notes.push_back(fmt::format("{} {}.{}", quote(v.name), v.reason.value_or("has no figure"),
                                        tail.empty() ? "" : " Its standard error ended with:"));
    for (const std::string_view line : split(tail, '\n')) {
      if (!line.empty()) section.notes.push_back(fmt::format("> {}", line));
    }
  }
  section.add_table(variants_table(measured));
  section.charts = variant_charts(measured);
  return section;
}

Section verdicts_section(const Run& run, Detail /*detail*/) {
  Section section{.title = "Verdicts"};
  const auto verdicts = run.all<records::Verdict>();
  if (verdicts.empty()) return section;

  const auto baseline = shared_by(verdicts, &records::Verdict::a);
  const bool saved = verdicts.front().interleaved == false;
  const bool names_metrics = saved || !shared_by(verdicts, &records::Verdict::metric);
  Table table{.caption = fmt::format("{}against {}", saved ? verdicts.front().b.value_or("B") + " " : "",
                                     baseline.value_or("A")),
              .columns = {{"variant", kLeft},
                          {"metric", kLeft},
                          {"baseline"},
                          {"measured"},
                          {"change"},
                          {"95% interval"},
                          {"verdict", kLeft},
                          {"warnings", kLeft}}};
  Chart chart{.title = "Change from the baseline", .unit = "%", .series = {{"change"}}};
  for (const records::Verdict& v : verdicts) {
    chart.labels.push_back(v.metric.value_or(""));
    chart.series.front().values.push_back(v.ratio ? records::Number(100 * (*v.ratio - 1)) : std::nullopt);
    table.rows.push_back({saved ? "" : v.b.value_or("B"), names_metrics ? v.metric.value_or("") : "",
                          value_cell(v.a_median, v.unit), value_cell(v.b_median, v.unit),
                          change_cell(v.ratio), interval_cell(v), v.result,
                          verdict_warnings_cell(v.warnings)});
  }
  section.add_table(std::move(table));
  if (saved) section.charts.push_back(std::move(chart));

  const records::Verdict& first = verdicts.front();
  if (first.margin_percent) {
    const char* direction = first.higher_is_better == true ? "Higher is better. " : "Lower is better. ";
    section.notes.push_back(fmt::format("{}A difference under {:g}% counts as the same.",
                                        saved ? "" : direction, *first.margin_percent));
  }
  if (std::ranges::any_of(verdicts, is_hidden_by_noise)) {
    section.notes.emplace_back(saved ? "Inconclusive: two runs can differ this much on an unchanged machine."
                                     : "Inconclusive: allow more --runs or --max-time, or widen --margin.");
  }
  std::ranges::move(context_notes(verdicts), std::back_inserter(section.notes));
  return section;
}

std::vector<std::string> comparison_verdict(const Run& run) {
  constexpr std::size_t kMostDescribed = 3;
  std::vector<std::string> sentences;
  for (const records::Variant& v : run.all<records::Variant>()) {
    if (v.status == records::status::kError && sentences.size() < kMostDescribed)
      sentences.push_back(fmt::format("{} {}.", quote(v.name), v.reason.value_or("failed")));
  }
  std::vector<records::Verdict> verdicts = run.all<records::Verdict>();
  if (verdicts.empty() && run.count<records::Variant>() + run.count<records::Sample>() > 0)
    sentences.emplace_back("There is no verdict.");
  if (verdicts.size() > kMostDescribed) {
    const auto with = [&](const char* result) {
      return std::ranges::count(verdicts, result, &records::Verdict::result);
    };
    sentences.push_back(fmt::format("Of {} comparisons: {} worse, {} better, {} the same, {} inconclusive.",
                                    verdicts.size(), with("worse"), with("better"), with("same"),
                                    with("inconclusive")));
    // The largest changes that are certain.
    std::erase_if(verdicts,
                  [](const records::Verdict& v) { return v.result != "worse" && v.result != "better"; });
    std::ranges::stable_sort(verdicts, std::greater(), [](const records::Verdict& v) {
      return v.ratio > 0 ? std::abs(std::log(v.ratio.value_or(1))) : HUGE_VAL;
    });
    verdicts.resize(std::min(verdicts.size(), kMostDescribed));
  }
  std::ranges::transform(verdicts, std::back_inserter(sentences), describe_verdict);
  return sentences;
}

}  // namespace fullwarp::compare
