#pragma once

#include <vector>

#include "core/records/verify.hpp"
#include "fullwarp/tensor/dtype.hpp"
#include "measure/protocol.hpp"
#include "measure/workbench.hpp"

// What the device delivers at best. Each throws if it cannot run here.
namespace fullwarp::verify {

/// A copy far larger than the caches, counting bytes read and bytes written.
[[nodiscard]] records::Probe probe_memory_bandwidth(const measure::Workbench& bench,
                                                    const measure::Protocol& protocol);

/// A dense product of random matrices.
[[nodiscard]] records::Probe probe_matrix_rate(DType dtype, const measure::Workbench& bench,
                                               const measure::Protocol& protocol);

/// The formats that the device multiplies in hardware.
[[nodiscard]] std::vector<DType> native_dtypes(Device device);

}  // namespace fullwarp::verify
