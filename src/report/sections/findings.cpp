#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>

#include "core/records/cluster.hpp"
#include "core/records/verify.hpp"
#include "core/text.hpp"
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

}  // namespace

Section findings_section(const Run& run, Detail detail) {
  Section section{.title = "Findings"};
  const auto findings = run.all<records::Finding>();
  if (findings.empty()) return section;
  const bool any_passed = std::ranges::count(findings, status::kPass, &records::Finding::status) > 0;
  const bool names_gpus = run.all<records::Gpu>().size() > 1 || !run.all<records::Node>().empty();
  Table table{.caption = any_passed ? tally(findings) : "",
              .columns = {{"status", kLeft}, {"check", kLeft}, {"GPU", kLeft}, {"what", kLeft}}};
  for (const records::Finding& finding : merged(findings)) {
    const bool is_routine =
        finding.status == status::kPass || (finding.status == status::kSkip && finding.id != "torch");
    if (detail == Detail::summary && any_passed && is_routine) continue;
    table.rows.push_back({finding.status, finding.id, names_gpus ? join(finding.devices, ", ") : "",
                          finding.message.value_or("")});
    if (finding.remedy) table.rows.push_back({"", "", "", "→ " + *finding.remedy});
  }
  if (table.rows.empty()) {
    section.notes.push_back(table.caption + ".");
    return section;
  }
  table.drop_empty_columns();
  section.tables.push_back(table);
  return section;
}

}  // namespace fullwarp::report
