#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>

#include "base/run_records.hpp"
#include "base/text.hpp"
#include "device/gpu/records.hpp"
#include "report/sections/sections.hpp"

namespace fullwarp::report {
namespace {

namespace status = records::status;

constexpr std::array<std::string_view, 5> kWorstFirst{status::kFail, status::kError, status::kWarn,
                                                      status::kPass, status::kSkip};

/// Like cards give like findings: one row serves them all.
std::vector<records::Finding> merged(const std::vector<records::Finding>& findings) {
  std::vector<records::Finding> rows;
  std::map<std::tuple<std::string, std::string, records::Text>, std::size_t> places;
  for (const records::Finding& finding : findings) {
    const auto [place, is_new] =
        places.try_emplace({finding.id, finding.status, finding.message}, rows.size());
    if (is_new || finding.devices.size() != 1) {
      rows.push_back(finding);
    } else {
      rows[place->second].devices.push_back(finding.devices.front());
    }
  }
  std::ranges::stable_sort(
      rows, {}, [](const records::Finding& row) { return std::ranges::find(kWorstFirst, row.status); });
  return rows;
}

std::string tally(const std::vector<records::Finding>& findings) {
  std::vector<std::string> parts;
  for (const std::string_view name : kWorstFirst) {
    if (const auto count = std::ranges::count(findings, name, &records::Finding::status))
      parts.push_back(fmt::format("{} {}", count, name));
  }
  return join(parts, ", ");
}

/// What is wrong, and the few skips that say why a whole part is missing. The remedies are recommendations.
Section on_one_screen(const std::vector<records::Finding>& findings, bool names_gpus) {
  constexpr std::size_t kMostRows = 3;
  constexpr std::array<std::string_view, 7> kParts{"gpu",       "probes", "torch", "run",
                                                   "attention", "link",   "load"};
  std::vector<records::Finding> rows = merged(findings);
  const bool any_passed = std::ranges::count(rows, status::kPass, &records::Finding::status) > 0;
  std::erase_if(rows, [&](const records::Finding& row) {
    return row.status == status::kPass ||
           (any_passed && row.status == status::kSkip && std::ranges::count(kParts, row.id) == 0);
  });
  Section section{.title = "Findings: " + tally(findings)};
  for (const records::Finding& row : std::span(rows).first(std::min(rows.size(), kMostRows))) {
    const std::string where = names_gpus && !row.devices.empty() ? " on " + join(row.devices, ", ") : "";
    section.facts.emplace_back(row.status, fmt::format("{}{}: {}", row.id, where, row.message.value_or("")));
  }
  if (rows.size() > kMostRows) section.title += "; the rest are in the report";
  if (rows.empty()) section.notes.emplace_back("Nothing is wrong.");
  return section;
}

}  // namespace

Section findings_section(const Run& run, Detail detail) {
  Section section{.title = "Findings"};
  const auto findings = run.all<records::Finding>();
  if (findings.empty()) return section;
  // A run that describes no card itself has gathered its findings from other hosts.
  const bool is_of_other_hosts =
      run.all<records::Gpu>().empty() &&
      std::ranges::any_of(findings, [](const records::Finding& finding) { return !finding.devices.empty(); });
  const bool names_gpus = run.all<records::Gpu>().size() > 1 || is_of_other_hosts;
  if (detail == Detail::summary) return on_one_screen(findings, names_gpus);
  const bool any_passed = std::ranges::count(findings, status::kPass, &records::Finding::status) > 0;
  Table table{.caption = any_passed ? tally(findings) : "",
              .columns = {{"status", kLeft}, {"check", kLeft}, {"GPU", kLeft}, {"what", kLeft}}};
  for (const records::Finding& finding : merged(findings)) {
    table.rows.push_back({finding.status, finding.id, names_gpus ? join(finding.devices, ", ") : "",
                          finding.message.value_or("")});
    if (finding.remedy) table.rows.push_back({"", "", "", "→ " + *finding.remedy});
  }
  table.drop_empty_columns();
  section.tables.push_back(table);
  return section;
}

}  // namespace fullwarp::report
