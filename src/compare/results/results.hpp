#pragma once

#include "compare/results/records.hpp"
#include "report/catalog.hpp"

namespace fullwarp::compare {

[[nodiscard]] report::Provider results_provider();

// Each is empty when the run has none of its records.
[[nodiscard]] report::Section variants_section(const Run& run, report::Detail detail);
[[nodiscard]] report::Section verdicts_section(const Run& run, report::Detail detail);
[[nodiscard]] std::vector<std::string> comparison_verdict(const Run& run);
[[nodiscard]] std::vector<measure::StoredFigure> stored_figures(const Run& run);

}  // namespace fullwarp::compare
