#pragma once

#include "jobs/results/records.hpp"
#include "report/catalog.hpp"
#include "report/output_format.hpp"

namespace fullwarp::jobs {

[[nodiscard]] report::Provider results_provider();

// Each is empty when the run has none of its records.
[[nodiscard]] report::Section plan_section(const Run& run, report::Detail detail);
[[nodiscard]] report::Section batch_section(const Run& run, report::Detail detail);
[[nodiscard]] report::Section steering_section(const Run& run, report::Detail detail);
[[nodiscard]] report::Section profiles_section(const Run& run, report::Detail detail);
[[nodiscard]] std::vector<std::string> jobs_verdict(const Run& run);
[[nodiscard]] std::vector<measure::StoredFigure> stored_figures(const Run& run);

/// A profile's `bound`, in words that follow "limited by".
[[nodiscard]] std::string bound_cell(const records::Text& bound);

/// For `profile --timeline`.
extern const report::OutputFormat kTimelineFormat;

}  // namespace fullwarp::jobs
