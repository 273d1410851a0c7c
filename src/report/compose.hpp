#pragma once

#include <span>

#include "base/run.hpp"
#include "report/catalog.hpp"
#include "report/document.hpp"

namespace fullwarp::report {

[[nodiscard]] Document compose(const Catalog& catalog, std::span<const Run> runs, Detail detail);

}  // namespace fullwarp::report
