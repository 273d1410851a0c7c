#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "base/progress.hpp"
#include "compare/executor.hpp"
#include "compare/variant.hpp"
#include "measure/verdict.hpp"

namespace fullwarp::compare {

struct ExperimentOptions {
  /// Each count that is set is obeyed exactly, for every variant.
  std::optional<int> warmup{}, runs{};
  /// No block starts after it. The default is a minute, or twelve blocks if they take longer.
  std::optional<Seconds> max_time{};
  double margin = 0.02;
  bool higher_is_better = false;
  /// Of the order within the blocks.
  std::uint32_t seed = 0;
};

/// One metric of one variant.
struct MetricSeries {
  /// It has the metric's name, unit and settings.
  Figure first_figure;
  std::vector<double> warm_up{};
  /// One for each block that the variant was in, from the first.
  std::vector<double> values{};
};

struct VariantData {
  Variant variant;
  std::optional<ExecutionError> fault{}, cleanup_fault{};
  std::vector<MetricSeries> series{};
  /// Of the measured runs.
  std::vector<records::Usage> usage{};
  records::Count other_processes{};
  std::size_t runs_that_left_jobs = 0;
  bool throttled = false;
  bool still_warming = false;

  [[nodiscard]] const MetricSeries* find(const std::string& metric) const;
};

/// What was gathered. The first side is the baseline.
struct ExperimentData {
  std::vector<VariantData> sides;
  measure::Criteria criteria;
};

using SampleSink = std::function<void(const records::Sample&)>;

/// Warms the variants up, then runs them in blocks, each variant once a block in a fresh order, until every
/// verdict is firm. A variant that fails drops out; if the baseline does, all stop.
/// After Ctrl-C it still runs the cleanups, and returns what it has.
[[nodiscard]] ExperimentData run_experiment(const std::vector<Variant>& variants,
                                            const ExperimentOptions& plan, Executor& executor,
                                            const SampleSink& on_sample, const Progress& progress);

}  // namespace fullwarp::compare
