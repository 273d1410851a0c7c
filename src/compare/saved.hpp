#pragma once

#include <span>

#include "base/run.hpp"
#include "compare/comparison_result.hpp"
#include "report/catalog.hpp"

namespace fullwarp::compare {

/// Judges each figure of `newer` against the one of the same name in `older`. Throws `InvalidInput` if they
/// share none.
[[nodiscard]] ComparisonResult compare_saved(const report::Catalog& catalog, std::span<const Run> older,
                                             std::span<const Run> newer, double margin);

}  // namespace fullwarp::compare
