#pragma once

#include <vector>

#include "base/run_records.hpp"
#include "compare/results/records.hpp"
#include "measure/verdict.hpp"

namespace fullwarp::compare {

struct ExperimentData;

struct ComparisonResult {
  std::vector<records::Variant> variants;
  std::vector<records::Verdict> verdicts;
  /// One for each kind of warning, with its remedy, and one for each cleanup that failed.
  std::vector<records::Finding> findings;
};

/// A variant that failed gets no verdict, even if some of its runs went well.
[[nodiscard]] ComparisonResult evaluate(const ExperimentData& data);

/// A record with the result, the ratio and the criteria filled in.
[[nodiscard]] records::Verdict verdict_record(const measure::LogEstimate& ratio,
                                              const measure::Criteria& criteria);

/// For figures that cannot be trusted: it keeps the ratio, and takes the result and the interval away.
void withhold_result(records::Verdict& verdict);

/// For a figure that the baseline has and B lacks.
[[nodiscard]] records::Verdict unmatched_verdict(const std::string& metric,
                                                 const measure::Criteria& criteria);

}  // namespace fullwarp::compare
