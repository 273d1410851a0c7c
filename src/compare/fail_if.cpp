#include "compare/fail_if.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/run_records.hpp"
#include "base/text.hpp"
#include "compare/warnings.hpp"
#include "measure/timing.hpp"
#include "measure/verdict.hpp"

namespace fullwarp::compare {
namespace {

records::Finding fail_if_finding(const char* status, std::string message, records::Text remedy = {}) {
  return {.id = "fail-if", .status = status, .message = std::move(message), .remedy = std::move(remedy)};
}

bool is_inconclusive(const records::Verdict& verdict) {
  return verdict.result == name_of(measure::Result::inconclusive);
}

bool was_judged(const records::Verdict& verdict) { return !is_inconclusive(verdict) || verdict.ratio_low; }

/// It gets no verdict, yet it is no reason for an alarm: on a busy machine all figures may be disturbed.
bool is_disturbed_but_no_worse(const records::Verdict& verdict) {
  if (!has_warning(verdict.warnings, records::warning::kDisturbed) || !verdict.ratio) return false;
  const double slowdown = verdict.higher_is_better == true ? 1 / *verdict.ratio : *verdict.ratio;
  return slowdown <= 1 + verdict.margin_percent.value_or(0) / 100;
}

}  // namespace

std::vector<records::Finding> check_fail_if(const std::vector<records::Verdict>& verdicts,
                                            const std::vector<std::string>& fail_if) {
  // Without verdicts, a variant has failed or the run was interrupted, and the exit status says so.
  if (fail_if.empty() || verdicts.empty()) return {};
  const auto fails_on = [&](const std::string& result) { return std::ranges::count(fail_if, result) > 0; };
  const bool fails_on_worse = fails_on(name_of(measure::Result::worse));
  std::vector<records::Finding> findings;
  for (const records::Verdict& verdict : verdicts) {
    const std::string side = quote(verdict.b.value_or(""));
    const std::string metric = verdict.metric.value_or("");
    if (fails_on_worse && has_warning(verdict.warnings, records::warning::kUnmatched)) {
      findings.push_back(fail_if_finding(records::status::kFail,
                                         fmt::format("{} lacks {}, which the baseline has.", side, metric),
                                         "Measure it on both sides, or make a new baseline without it."));
    } else if (fails_on(verdict.result)) {
      findings.push_back(
          fail_if_finding(records::status::kFail,
                          fmt::format("The verdict on {} in {} is: {}.", side, metric, verdict.result)));
    }
  }
  const auto undecided = std::ranges::count_if(verdicts, is_inconclusive);
  if (!findings.empty() || undecided == 0) return findings;

  const char* remedy =
      verdicts.front().interleaved == false
          ? "Measure again while the machine is idle, or run both commands under `fullwarp compare`."
          : "Allow more --runs or --max-time, and see the verdicts' warnings.";
  if (std::ranges::any_of(verdicts, was_judged)) {
    return {fail_if_finding(records::status::kWarn,
                            fmt::format("{} of {} verdicts {} inconclusive, and may hide a change.",
                                        undecided, verdicts.size(), undecided == 1 ? "is" : "are"),
                            remedy)};
  }
  if (fails_on_worse && std::ranges::any_of(verdicts, is_disturbed_but_no_worse)) {
    return {fail_if_finding(records::status::kWarn,
                            "No figure could be judged, so --fail-if has not ruled out a regression.",
                            remedy)};
  }
  return {fail_if_finding(records::status::kFail, "No figure could be judged, so --fail-if cannot pass.",
                          remedy)};
}

}  // namespace fullwarp::compare
