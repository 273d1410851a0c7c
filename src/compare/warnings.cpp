#include "compare/warnings.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/run_records.hpp"
#include "base/text.hpp"
#include "compare/results/records.hpp"
#include "measure/timing.hpp"

namespace fullwarp::compare {
namespace {

namespace warning = records::warning;

struct Wording {
  const char* id;
  const char* message;
  const char* remedy;
};

constexpr auto kWordings = std::to_array<Wording>({
    {warning::kUnsettled, "The result was still changing when the warm-up's time ran out",
     "Raise --max-time, or set --warmup."},
    {warning::kDrifting, "The result changed during the measured runs, so its median is unreliable",
     "A drift that all variants share does not bias their ratio. Raise --warmup, or use an idle machine."},
    {warning::kThrottled, "The GPU was held under 75% of its clock",
     "Check cooling and the power limit with `fullwarp verify`."},
    {warning::kShared, "Another process was on the GPU, and counts in the memory and energy",
     "Stop it, or choose a free GPU with CUDA_VISIBLE_DEVICES."},
    {warning::kTooShort, "Under 5 ms, so much of the time is the start of a process",
     "Give the command more work, or let it print its own figure for --metric."},
    {warning::kOutliers, "A few runs were so unusual that the means and the medians disagree",
     "The verdict is on the typical run. If the rare ones matter, see min and max, or the `sample` records."},
    {warning::kBackgroundJobs, "Background jobs were still running at the end of a run, and were ended",
     "If they are part of the work, end the command with `wait`."},
    {warning::kWholeProcess, "llama-bench was timed as a whole, the loading of the model included",
     "For its own figures, give every side -o json, and add --llama-bench."},
    {warning::kSameSettings, "llama-bench reports the same settings as for the baseline",
     "If a flag was meant to differ, it had no effect: check its spelling and its place."},
    {warning::kSameCommand,
     "Only the setup differs from the baseline's, and all setups run before the first run",
     "Let each setup make a file of its own, or use --prepare, which runs before each run."},
    {warning::kSeveralValues, "The output held several values of the metric, and the last was taken",
     "Narrow the metric if another was meant."},
    {records::Finding::kInterrupted,
     "The run was cut short, so its figures may come from fewer samples than planned", "Measure it again."},
    {warning::kUnmatched, "Only one side has the figure", "Run the same tests on both sides."},
    {warning::kNoFigure, "One side failed where the other gave a figure", "Its record has the reason."},
    {warning::kDisturbed,
     "Other programs were running, or the load's client fell behind, so there is no verdict",
     "Measure again while the machine is idle."},
    {warning::kNotInterleaved,
     "The two were measured at different times, so only a change beyond the usual run-to-run variation gets "
     "a verdict",
     "To be sure of a small difference, run both commands under `fullwarp compare`."},
});

std::string listed(const std::set<std::string>& subjects) {
  constexpr std::size_t kMostNamed = 4;
  std::vector<std::string> named;
  for (const std::string& subject : subjects) {
    if (!subject.empty() && named.size() < kMostNamed) named.push_back(quote(subject));
  }
  if (subjects.size() > kMostNamed) named.push_back(fmt::format("and {} more", subjects.size() - kMostNamed));
  return named.empty() ? "" : ": " + join(named, ", ");
}

}  // namespace

void Warnings::add(const std::string& id, const std::string& subject) { subjects_[id].insert(subject); }

std::vector<records::Finding> Warnings::findings() const {
  std::vector<records::Finding> findings;
  for (const auto& [id, message, remedy] : kWordings) {
    const auto found = subjects_.find(id);
    if (found == subjects_.end()) continue;
    findings.push_back({.id = id,
                        .status = records::status::kWarn,
                        .message = message + listed(found->second) + ".",
                        .remedy = remedy});
  }
  return findings;
}

}  // namespace fullwarp::compare
