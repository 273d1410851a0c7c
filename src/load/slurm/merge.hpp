#pragma once

#include <span>
#include <vector>

#include "load/plan/objective.hpp"
#include "load/results/records.hpp"
#include "load/run/latency_stats.hpp"

namespace fullwarp::load {

/// What one client recorded of one load, or of one step of it.
struct ClientResults {
  records::Client client;
  std::vector<records::Second> seconds{};
  /// Both are missing if it was killed.
  std::optional<records::Summary> summary{};
  ClientHistograms histograms{};
};

/// A second has percentiles only if every client that answered in it gave its histogram.
[[nodiscard]] std::vector<records::Second> merge_seconds(std::span<const ClientResults> clients);

/// As if one client had sent it all. Each must have a summary.
[[nodiscard]] records::Summary merge_summaries(std::span<const ClientResults> clients,
                                               std::span<const Objective> objectives);

}  // namespace fullwarp::load
