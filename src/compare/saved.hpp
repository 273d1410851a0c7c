#pragma once

#include <span>

#include "compare/conclusion.hpp"
#include "core/run.hpp"

namespace fullwarp::compare {

/// Judges each figure of `newer` against its namesake in `older`. Throws `InvalidInput` if they share none.
[[nodiscard]] Conclusion compare_saved(std::span<const Run> older, std::span<const Run> newer, double margin);

}  // namespace fullwarp::compare
