#include "core/records/verify.hpp"

#include "report/sections/cells.hpp"
#include "report/sections/sections.hpp"
#include "report/sections/timing_notes.hpp"

namespace fullwarp::report {

Section ceilings_section(const Run& run, Detail detail) {
  Section section{.title = "Ceilings"};
  const auto probes = run.all<records::Probe>();
  if (probes.empty()) return section;

  Table table{.columns = {{"probe", kLeft}, {"measured"}, {"within"}, {"of peak"}, {"method", kLeft}}};
  std::vector<LabelledTiming> timings;
  for (const records::Probe& probe : probes) {
    const std::string label = probe.dtype ? probe.name + " " + *probe.dtype : probe.name;
    table.rows.push_back({label, figure_cell(probe.value, " " + probe.unit.value_or("")),
                          uncertainty_cell(probe.timing), percent_cell(probe.value, probe.peak),
                          probe.method.value_or("")});
    timings.push_back({label, &probe.timing});
  }
  table.drop_empty_columns();
  section.tables.push_back(table);
  if (detail == Detail::everything) section.tables.push_back(context_table(timings));
  section.notes = timing_notes(timings);
  return section;
}

Section findings_section(const Run& run, Detail /*detail*/) {
  Section section{.title = "Findings"};
  for (const records::Finding& finding : run.all<records::Finding>()) {
    std::string text = finding.message.value_or("");
    if (finding.remedy) text += " " + *finding.remedy;
    section.facts.emplace_back(finding.id + ": " + finding.status, text);
  }
  return section;
}

}  // namespace fullwarp::report
