#pragma once

#include "load/results/records.hpp"
#include "report/catalog.hpp"

namespace fullwarp::load {

[[nodiscard]] report::Provider results_provider();

// Each is empty when the run has none of its records.
[[nodiscard]] report::Section clients_section(const Run& run, report::Detail detail);
[[nodiscard]] std::vector<measure::StoredFigure> stored_figures(const Run& run);
[[nodiscard]] std::vector<report::Section> load_sections(const Run& run, report::Detail detail);
[[nodiscard]] std::vector<std::string> load_verdict(const Run& run);

/// A summary's `limit`, in plain words.
[[nodiscard]] std::string limit_cell(const records::Text& limit);

}  // namespace fullwarp::load
