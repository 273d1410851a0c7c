#pragma once

#include "link/command/records.hpp"
#include "report/catalog.hpp"

namespace fullwarp::link {

[[nodiscard]] report::Provider results_provider();

// Each is empty when the run has none of its records.
[[nodiscard]] report::Section benchmarks_section(const Run& run);
[[nodiscard]] report::Section channels_section(const Run& run);
[[nodiscard]] report::Section weights_section(const Run& run);
[[nodiscard]] std::vector<std::string> link_verdict(const Run& run);
[[nodiscard]] std::vector<measure::StoredFigure> stored_figures(const Run& run);

}  // namespace fullwarp::link
