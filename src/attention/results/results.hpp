#pragma once

#include <map>
#include <string>

#include "attention/results/records.hpp"
#include "report/catalog.hpp"

namespace fullwarp::attn {

[[nodiscard]] report::Provider results_provider();

// Each is empty when the run has none of its records.
[[nodiscard]] report::Section attention_section(const Run& run, report::Detail detail);
[[nodiscard]] report::Section benchmark_section(const Run& run, report::Detail detail);
[[nodiscard]] std::vector<measure::StoredFigure> stored_figures(const Run& run);

/// For the survey's screen. `matrix_rates` are the device's own, in TFLOP/s, by the name of their dtype.
[[nodiscard]] report::Section summary_section(const Run& run,
                                              const std::map<std::string, double>& matrix_rates);

}  // namespace fullwarp::attn
