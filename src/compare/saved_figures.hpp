#pragma once

#include <span>
#include <vector>

#include "report/catalog.hpp"

namespace fullwarp::compare {

using measure::Context;
using measure::StoredFigure;

/// Each has the context of its own run. Of two with one name, the second is "name (2)".
[[nodiscard]] std::vector<StoredFigure> figures_of(const report::Catalog& catalog, std::span<const Run> runs);

}  // namespace fullwarp::compare
