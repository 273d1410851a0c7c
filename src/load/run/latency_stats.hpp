#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include "load/net/exchange.hpp"
#include "load/plan/objective.hpp"
#include "load/run/histogram.hpp"

namespace fullwarp::load {

/// Every time that a load measures.
struct LatencyStats {
  std::array<Histogram, kTimedMetrics> metrics;
  Histogram send_lag, queue, chunk_gaps;
  /// The replies whose time per token cannot be known, by `UnknownPace`.
  std::array<std::int64_t, 4> unknown_paces{};

  void count_unknown(UnknownPace cause) { ++unknown_paces.at(static_cast<std::size_t>(cause)); }

  [[nodiscard]] const Histogram& of(Metric metric) const { return metrics[static_cast<std::size_t>(metric)]; }

  [[nodiscard]] std::vector<std::string> texts() const;
  /// Adds another client's `texts`.
  void merge(const std::vector<std::string>& texts);

  /// Adds the distributions, the objectives' results and the verdict to a summary that has its counts.
  void conclude(std::span<const Objective> objectives, records::Summary& summary) const;
};

}  // namespace fullwarp::load
