#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace fullwarp::load {

/// The times that one request has, and then the share of requests that fail.
enum class Metric : std::uint8_t { latency, service, ttft, first_answer, tpot, errors };

inline constexpr auto kTimedMetrics = static_cast<std::size_t>(Metric::errors);

/// One bound of `--slo`.
struct Objective {
  std::string text;
  Metric metric = Metric::latency;
  /// Empty for the mean; 1 for the largest.
  std::optional<double> quantile{};
  /// In milliseconds, or percent.
  double bound = 0;
  bool is_inclusive = false;

  /// "p99<100ms", "ttft_p90<=1s", "errors<1%". Throws `InvalidInput`.
  [[nodiscard]] static Objective parse(std::string_view text);

  [[nodiscard]] bool allows(double value) const { return is_inclusive ? value <= bound : value < bound; }
  [[nodiscard]] bool needs_stream() const { return metric >= Metric::ttft && metric <= Metric::tpot; }
};

}  // namespace fullwarp::load
