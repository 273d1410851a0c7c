#include "jobs/results/records.hpp"
#include "jobs/results/results.hpp"

namespace fullwarp::jobs {

using namespace measure;

std::vector<StoredFigure> stored_figures(const Run& run) {
  std::vector<StoredFigure> figures;
  for (const records::Batch& batch : run.all<records::Batch>()) {
    // A resumed batch has no time of its own, which is no failure.
    if (batch.remainder_s) continue;
    // One in which a job failed did less work.
    const bool is_whole = batch.failed == 0 && batch.cancelled == 0;
    figures.push_back(with_value({batch.run ? "batch as " + *batch.run : "batch", "s"},
                                 is_whole ? batch.makespan_s : std::nullopt, {.count = 1}));
    figures.back().context = {{"policy", batch.policy}, {"jobs", std::to_string(batch.ok.value_or(0))}};
    figures.back().between_runs = between_runs::kHost;
    if (batch.makespan_s >= 1) treat_as_average(figures.back());
  }
  return figures;
}

}  // namespace fullwarp::jobs
