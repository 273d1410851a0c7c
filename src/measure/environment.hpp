#pragma once

#include <string>
#include <vector>

#include "core/records/machine.hpp"
#include "measure/workbench.hpp"

namespace fullwarp::measure {

/// The context that all figures of a run share.
[[nodiscard]] records::Environment describe_environment(const Workbench& bench, const std::string& command);

/// Every visible GPU.
[[nodiscard]] std::vector<records::Gpu> describe_gpus();

}  // namespace fullwarp::measure
