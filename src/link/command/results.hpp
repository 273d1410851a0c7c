#pragma once

#include "link/command/records.hpp"
#include "report/catalog.hpp"

namespace fullwarp::link {

[[nodiscard]] report::Provider results_provider();

// Each is empty when the run has none of its records.
[[nodiscard]] report::Section link_section(const Run& run, report::Detail detail);
[[nodiscard]] report::Section channels_section(const Run& run, report::Detail detail);
[[nodiscard]] std::vector<measure::StoredFigure> stored_figures(const Run& run);

}  // namespace fullwarp::link
