#pragma once

#include <cstddef>

#include "device/gpu/device.hpp"

namespace fullwarp::attn {

struct DeviceLimits {
  int multiprocessors = 0;
  std::size_t l2_bytes = 0;
  /// For the choices that change how a result is rounded. MPS and MIG change the real count, and the bits
  /// must not follow it.
  int nominal_multiprocessors = multiprocessors;
};

/// The nominal count is that of a large card with the same capability.
[[nodiscard]] inline DeviceLimits limits_of(const gpu::Properties& device) {
  constexpr int kA100 = 108;
  constexpr int kRtx3090 = 82;
  constexpr int kH100 = 132;
  const gpu::Capability capability = device.capability;
  const int before_ada = capability == gpu::Capability{8, 0} ? kA100 : kRtx3090;
  return {device.multiprocessors, device.l2_bytes, capability < gpu::Capability{8, 9} ? before_ada : kH100};
}

}  // namespace fullwarp::attn
