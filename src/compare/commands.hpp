#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compare/comparison_result.hpp"
#include "compare/experiment.hpp"

namespace fullwarp::compare {

/// At most one is set. With none the metric is wall time, unless every command calls llama-bench for JSON.
struct MetricChoice {
  std::optional<std::string> regex{}, json_pointer{};
  bool llama_bench = false;
};

/// A comparison of shell commands, checked and ready to run.
class CommandComparison {
 public:
  /// Throws `InvalidInput`.
  CommandComparison(std::vector<Variant> variants, const MetricChoice& metric, const ExperimentOptions& plan,
                    std::optional<Seconds> timeout);

  /// After Ctrl-C it concludes from what it has; the caller must look for the signal.
  [[nodiscard]] ComparisonResult run(const SampleSink& on_sample, const Progress& progress) const;

 private:
  std::vector<Variant> variants_;
  std::unique_ptr<MetricReader> reader_;
  ExperimentOptions plan_;
  std::optional<Seconds> timeout_;
};

}  // namespace fullwarp::compare
