#pragma once

#include "report/catalog.hpp"
#include "verify/results/records.hpp"

namespace fullwarp::verify {

[[nodiscard]] report::Provider results_provider();

// Each is empty when the run has none of its records.
[[nodiscard]] report::Section probes_section(const Run& run, report::Detail detail);
[[nodiscard]] report::Section fleet_section(const Run& run, report::Detail detail);
[[nodiscard]] report::Section claims_section(const Run& run, report::Detail detail);
[[nodiscard]] std::vector<std::string> probes_verdict(const Run& run);
[[nodiscard]] std::vector<measure::StoredFigure> stored_figures(const Run& run);
[[nodiscard]] measure::StoredFigure figure_of(const records::Probe& probe);

}  // namespace fullwarp::verify
