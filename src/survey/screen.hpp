#pragma once

#include "base/run.hpp"
#include "report/catalog.hpp"

namespace fullwarp::survey {

/// A survey in at most 40 lines: what is wrong, what the machine delivers, and what to change first.
[[nodiscard]] report::Chapter one_screen(const report::Catalog& catalog, const Run& run);

[[nodiscard]] report::Section advice_section(const Run& run, report::Detail detail);

}  // namespace fullwarp::survey
