#include "verify/results/records.hpp"

#include "base/text.hpp"
#include "report/cells.hpp"
#include "report/timing_notes.hpp"
#include "verify/results/results.hpp"

namespace fullwarp::verify {

using namespace report;

Section ceilings_section(const Run& run, Detail detail) {
  Section section{.title = "Ceilings"};
  const auto probes = run.all<records::Probe>();
  if (probes.empty()) return section;

  Table table{.columns = {{"probe", kLeft}, {"measured"}, {"within"}, {"of peak"}, {"method", kLeft}}};
  std::vector<LabelledTiming> timings;
  for (const records::Probe& probe : probes) {
    // The summary keeps to what bounds the figures that follow it.
    const bool is_a_ceiling =
        probe.name == records::Probe::kMemoryBandwidth ||
        (probe.name == records::Probe::kMatrixRate && probe.dtype != "tf32" && probe.dtype != "int8");
    if (detail == Detail::summary && !is_a_ceiling) continue;
    std::string label = probe.dtype ? probe.name + " " + *probe.dtype : probe.name;
    if (probe.devices != probes.front().devices || probes.back().devices != probes.front().devices)
      label += " " + join(probe.devices, ", ");
    table.rows.push_back({label, figure_cell(probe.value, " " + probe.unit.value_or("")),
                          uncertainty_cell(probe.timing), percent_cell(probe.value, probe.peak),
                          probe.method.value_or("")});
    timings.push_back({label, &probe.timing});
  }
  table.drop_empty_columns();
  section.tables.push_back(table);
  if (detail == Detail::everything) section.tables.push_back(context_table(timings));
  section.notes = timing_notes(timings, detail);
  return section;
}

}  // namespace fullwarp::verify
