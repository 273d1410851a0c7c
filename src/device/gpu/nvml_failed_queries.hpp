#pragma once

#include <vector>

#include "device/gpu/nvml.hpp"
#include "device/gpu/records.hpp"

namespace fullwarp::gpu::nvml {

/// Asks for each of a card's main readings, and lists those that the driver answers with an error.
/// That a reading is not supported or not permitted is no error.
[[nodiscard]] std::vector<records::FailedQuery> failed_queries(const Card& card);

}  // namespace fullwarp::gpu::nvml
