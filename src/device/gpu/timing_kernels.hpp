#pragma once

#include <cstdint>

#include "device/gpu/launch.hpp"

namespace fullwarp::gpu {

/// Host memory that the gate's kernel watches.
struct GateFlags {
  std::uint32_t open = 0;
  std::uint32_t timed_out = 0;
};

/// (GateFlags*, std::uint64_t limit_ns): waits for `open`, or sets `timed_out`.
[[nodiscard]] Kernel gate_kernel();

/// (void* data, std::size_t bytes): reads zeroed memory, and so evicts everything else from L2.
[[nodiscard]] Kernel read_kernel();

}  // namespace fullwarp::gpu
