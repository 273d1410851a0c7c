#pragma once

#include <vector>

#include "base/run.hpp"
#include "survey/records.hpp"

namespace fullwarp::survey {

/// The remedies for faults, the worst first; and then the gains that the run measured, the largest first.
[[nodiscard]] std::vector<records::Recommendation> recommend(const Run& run);

}  // namespace fullwarp::survey
