#pragma once

#include <string>
#include <vector>

#include "base/run_records.hpp"
#include "compare/results/records.hpp"

namespace fullwarp::compare {

/// What `--fail-if` makes of the verdicts: a failing finding for each reason to fail, or a warning if it
/// passes with figures undecided. `fail_if` has the names of results; with none nothing is checked.
[[nodiscard]] std::vector<records::Finding> check_fail_if(const std::vector<records::Verdict>& verdicts,
                                                          const std::vector<std::string>& fail_if);

}  // namespace fullwarp::compare
