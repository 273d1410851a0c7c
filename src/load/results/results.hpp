#pragma once

#include "load/results/records.hpp"
#include "report/catalog.hpp"

namespace fullwarp::load {

[[nodiscard]] report::Provider results_provider();

// Each is empty when the run has none of its records.
[[nodiscard]] report::Section clients_section(const Run& run, report::Detail detail);
[[nodiscard]] std::vector<measure::StoredFigure> stored_figures(const Run& run);
[[nodiscard]] std::vector<report::Section> load_sections(const Run& run, report::Detail detail);

/// The table of seconds and its charts. A long run's seconds are folded into fewer rows.
void add_seconds(const std::vector<records::Second>& seconds,
                 const std::vector<records::Telemetry>& telemetry, report::Section& section);

[[nodiscard]] report::Section telemetry_section(const std::vector<records::Telemetry>& telemetry);

}  // namespace fullwarp::load
