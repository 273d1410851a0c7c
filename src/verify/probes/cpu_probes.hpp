#pragma once

#include "measure/active_device.hpp"
#include "measure/protocol.hpp"
#include "verify/results/records.hpp"

// What the CPU delivers at best.
namespace fullwarp::verify {

/// A copy far larger than the caches, counting bytes read and bytes written.
[[nodiscard]] records::Probe probe_cpu_bandwidth(const measure::ActiveDevice& active,
                                                 const measure::Protocol& protocol);

/// Dense products of random fp32 matrices, from cache.
[[nodiscard]] records::Probe probe_cpu_matrix_rate(const measure::ActiveDevice& active,
                                                   const measure::Protocol& protocol);

}  // namespace fullwarp::verify
