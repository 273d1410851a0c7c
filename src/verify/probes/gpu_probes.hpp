#pragma once

#include <cstddef>
#include <functional>
#include <span>

#include "device/gpu/matmul_mode.hpp"
#include "device/gpu/memory.hpp"
#include "measure/protocol.hpp"
#include "verify/results/records.hpp"

// Each measures, checks its data, and leaves the name, dtype and devices of its record to the caller.
// One that cannot run here throws `Unsupported` or `OutOfMemory`.
namespace fullwarp::verify {

/// A dozen probes must fit in a few seconds.
inline const measure::Protocol kProbeProtocol{.max_time = Seconds(0.25)};

using CopyFunction = std::function<void(void* to, const void* from, std::size_t bytes, Stream)>;

[[nodiscard]] records::Probe probe_memory_bandwidth(int device);
[[nodiscard]] records::Probe probe_host_copy(int device, bool to_device, bool pinned);
/// `staged` passes the data through pinned host memory, as a copy without peer access does.
[[nodiscard]] records::Probe probe_peer_copy(int from, int to, bool staged,
                                             const CopyFunction& copy = gpu::copy_async);
[[nodiscard]] records::Probe probe_memory_pattern(int device);

[[nodiscard]] records::Probe probe_launch_latency(int device, bool in_graph);

[[nodiscard]] records::Probe probe_matrix_rate(int device, gpu::MatmulMode mode, bool on_zeros);
[[nodiscard]] records::Probe probe_sustained_load(int device, Seconds duration);

[[nodiscard]] records::Probe probe_all_reduce(std::span<const int> devices);

}  // namespace fullwarp::verify
