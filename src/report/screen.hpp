#pragma once

#include "core/run.hpp"
#include "report/document.hpp"

namespace fullwarp::report {

/// A survey in at most 40 lines: what is wrong, what the machine delivers, and what to change first.
[[nodiscard]] Chapter one_screen(const Run& run);

}  // namespace fullwarp::report
