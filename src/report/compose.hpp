#pragma once

#include <span>

#include "base/run.hpp"
#include "report/catalog.hpp"
#include "report/document.hpp"

namespace fullwarp::report {

/// Empty for a run that got to its end.
[[nodiscard]] Section incomplete_section(const Catalog& catalog, const Run& run);

[[nodiscard]] Document compose(const Catalog& catalog, std::span<const Run> runs, Detail detail);

}  // namespace fullwarp::report
