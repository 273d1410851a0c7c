#pragma once

#include "base/run.hpp"
#include "report/catalog.hpp"
#include "report/document.hpp"

namespace fullwarp::report {

// What any run may have. Each is empty when the run has none of its records.
[[nodiscard]] Section incomplete_section(const Catalog& catalog, const Run& run);
[[nodiscard]] Section machine_section(const Run& run, Detail detail);
[[nodiscard]] Section findings_section(const Run& run, Detail detail);

}  // namespace fullwarp::report
