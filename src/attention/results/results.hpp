#pragma once

#include <optional>
#include <string>

#include "attention/results/records.hpp"
#include "report/catalog.hpp"
#include "report/output_format.hpp"

namespace fullwarp::attn {

[[nodiscard]] report::Provider results_provider();

// Each is empty when the run has none of its records.
[[nodiscard]] report::Section attention_section(const Run& run, report::Detail detail);
[[nodiscard]] report::Section benchmark_section(const Run& run);
[[nodiscard]] std::vector<std::string> attention_verdict(const Run& run);
/// A sentence on what failed, or else on why `flash` has no figure.
[[nodiscard]] std::vector<std::string> attention_failures(const Run& run);
[[nodiscard]] std::vector<measure::StoredFigure> stored_figures(const Run& run);

struct FastestFlash {
  double tflops;
  records::Text dtype;
};

/// The highest rate at which `flash` gave a right result.
[[nodiscard]] std::optional<FastestFlash> fastest_flash(const Run& run);

/// For `--output`.
extern const report::OutputFormat kOutputFormat;

}  // namespace fullwarp::attn
