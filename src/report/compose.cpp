#include "report/compose.hpp"

#include <algorithm>
#include <functional>

#include "measure/records.hpp"
#include "report/cells.hpp"
#include "report/sections/findings.hpp"
#include "report/sections/machine.hpp"
#include "report/size_limit.hpp"

namespace fullwarp::report {
namespace {

bool has_no_values(const Chart& chart) {
  return std::ranges::none_of(chart.series, [](const Series& series) {
    return std::ranges::any_of(series.values, &std::optional<double>::has_value);
  });
}

/// The first chart of the sections moves into it.
Section summary_of(const Catalog& catalog, const Run& run, const FindingList& findings,
                   std::vector<Section>& sections) {
  Section summary{.title = titled_with_host("Summary", run), .notes = findings.verdict()};
  // Otherwise a check of the host alone would read as a healthy GPU.
  for (const records::Environment& environment : run.all<records::Environment>()) {
    if (environment.no_gpu_reason)
      summary.notes.insert(summary.notes.begin(),
                           "No GPU was checked or measured: " + with_full_stop(*environment.no_gpu_reason));
  }
  if (const std::optional<std::string> why = catalog.describe_if_incomplete(run))
    summary.notes.insert(summary.notes.begin(), *why + ".");
  for (const Provider& provider : catalog.providers) {
    const auto sentences = provider.verdict != nullptr ? provider.verdict(run) : std::vector<std::string>();
    summary.notes.insert(summary.notes.end(), sentences.begin(), sentences.end());
    if (!sentences.empty()) break;
  }
  if (summary.notes.empty()) summary.notes = {"This run has no results."};

  for (Section& section : sections) {
    std::erase_if(section.charts, has_no_values);
    if (section.charts.empty() || !summary.charts.empty()) continue;
    summary.charts.push_back(std::move(section.charts.front()));
    section.charts.erase(section.charts.begin());
  }
  if (summary.charts.empty() && !findings.rows().empty()) summary.charts = {findings.chart()};
  return summary;
}

RunReport report_of(const Catalog& catalog, const Run& run, Detail detail) {
  RunReport report{.title = run.source};
  if (detail != Detail::everything) report.sections.push_back(incomplete_section(catalog, run));
  report.sections.push_back(machine_section(run, detail));
  const auto add = [&](auto Provider::* sections) {
    for (const Provider& provider : catalog.providers) {
      if (provider.*sections != nullptr)
        std::ranges::move((provider.*sections)(run, detail), std::back_inserter(report.sections));
    }
  };
  const FindingList findings(run);
  add(&Provider::sections);
  report.sections.push_back(findings.section(detail));
  add(&Provider::closing_sections);
  std::erase_if(report.sections, std::mem_fn(&Section::empty));
  if (detail == Detail::everything) report.summary = summary_of(catalog, run, findings, report.sections);
  return report;
}

}  // namespace

Section incomplete_section(const Catalog& catalog, const Run& run) {
  const std::optional<std::string> why = catalog.describe_if_incomplete(run);
  return why ? Section{.title = "Incomplete", .notes = {*why + "."}} : Section();
}

Document compose(const Catalog& catalog, std::span<const Run> runs, Detail detail) {
  Document document;
  SizeLimit limit;
  for (const Run& run : runs) {
    if (limit.is_full()) {
      document.back().sections.push_back(left_out(runs.size() - document.size(), "runs"));
      break;
    }
    limit.shorten(document.emplace_back(report_of(catalog, run, detail)));
  }
  return document;
}

}  // namespace fullwarp::report
