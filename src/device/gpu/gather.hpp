#pragma once

#include <cstdint>

#include "device/gpu/launch.hpp"

namespace fullwarp::gpu {

/// Copies a strided tensor into a packed one.
struct Gather {
  static constexpr int kMostAxes = 8;

  char* to;
  const char* from;
  std::int64_t count;
  int rank, element_bytes;
  // NOLINTBEGIN(modernize-avoid-c-arrays): std::array is for the host alone.
  std::int64_t shape[kMostAxes];
  /// In elements.
  std::int64_t strides[kMostAxes];
  // NOLINTEND(modernize-avoid-c-arrays)
};

/// (Gather)
[[nodiscard]] Kernel gather_kernel();

}  // namespace fullwarp::gpu
