#pragma once

#include <string>
#include <vector>

#include "base/run.hpp"
#include "report/catalog.hpp"
#include "survey/records.hpp"

namespace fullwarp::survey {

/// A survey in at most 40 lines: what is wrong, what the machine delivers, and what to change first.
[[nodiscard]] report::RunReport one_screen(const report::Catalog& catalog, const Run& run);

/// Empty unless the run has the results of several features, as only a survey does.
[[nodiscard]] std::vector<std::string> survey_verdict(const Run& run);

[[nodiscard]] report::Section advice_section(const Run& run, report::Detail detail);
[[nodiscard]] std::string describe_advice(const records::Recommendation& advice, report::Detail detail);

}  // namespace fullwarp::survey
