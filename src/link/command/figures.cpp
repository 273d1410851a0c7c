#include "link/command/results.hpp"
#include "measure/records.hpp"

namespace fullwarp::link {

using namespace measure;

std::vector<StoredFigure> stored_figures(const Run& run) {
  std::vector<StoredFigure> figures;
  for (const records::Benchmark& b : run.all<records::Benchmark>()) {
    // Attention's only repeat two of its measurements. Link's come once for each baseline.
    if (b.backend != records::kLinkBackend || (!figures.empty() && figures.back().name == b.name)) continue;
    // A record that does not say gets the survey's count, the lowest usual one. Only one round has no range.
    constexpr std::int64_t kSurveyRounds = 3;
    const std::int64_t rounds = b.rounds.value_or(b.min_ms == b.max_ms ? 1 : kSurveyRounds);
    figures.push_back(
        with_value({b.name, "ms"}, b.operation_ms, {.min = b.min_ms, .max = b.max_ms, .count = rounds}));
    figures.back().between_runs =
        between_host_runs(Milliseconds(b.median_ms.value_or(0) * static_cast<double>(rounds)));
  }
  return figures;
}

}  // namespace fullwarp::link
