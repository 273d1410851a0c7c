#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include "load/net/exchange.hpp"
#include "load/plan/objective.hpp"
#include "load/run/histogram.hpp"

namespace fullwarp::load {

/// The sum stays empty until there is a value to add.
template <class Value>
void add_to(std::optional<Value>& sum, const std::optional<Value>& more) {
  if (more) sum = sum.value_or(0) + *more;
}

/// Every time that a load measures.
struct LatencyStats {
  std::array<Histogram, kTimedMetrics> metrics;
  Histogram send_lag, queue, chunk_gaps;
  /// The replies whose time per token cannot be known, by `UnknownPace`.
  std::array<std::int64_t, 4> unknown_paces{};

  void count_unknown(UnknownPace cause) { ++unknown_paces.at(static_cast<std::size_t>(cause)); }

  [[nodiscard]] const Histogram& of(Metric metric) const { return metrics[static_cast<std::size_t>(metric)]; }

  /// Its histograms and counts, serialised.
  [[nodiscard]] std::vector<std::string> texts() const;
  /// Adds another client's `texts`.
  void merge(const std::vector<std::string>& texts);

  /// Adds the distributions, the objectives' results and the verdict to a summary that has its counts.
  void conclude(std::span<const Objective> objectives, records::Summary& summary) const;
};

/// What a client adds to its summary, so that the whole load's percentiles can be worked out. It passes
/// between processes of one run, and is not stored.
struct ClientHistograms {
  static constexpr std::string_view kKind = "part";

  records::LoadKey key;
  /// The texts of `LatencyStats`, and a histogram of the latency of each second.
  std::vector<std::string> times, seconds;

  static void fields(auto& self, auto field) {
    records::LoadKey::fields(self.key, field);
    field("times", self.times);
    field("seconds", self.seconds);
  }
};

}  // namespace fullwarp::load
