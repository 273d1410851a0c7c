#pragma once

#include "device/gpu/nvml.hpp"
#include "device/gpu/records.hpp"

namespace fullwarp::gpu::nvml {

/// `other_processes` counts every process with a compute context, this one too.
[[nodiscard]] records::Health read_health(const Card& card);

/// The link as it is now, which under load is not as it is at rest.
[[nodiscard]] records::Count pcie_generation(const Card& card);
[[nodiscard]] records::Count pcie_width(const Card& card);

}  // namespace fullwarp::gpu::nvml
