#pragma once

#include <array>
#include <cstdint>

namespace fullwarp::gpu {

/// The driver's `CUtensorMap`: what Hopper's copy engine needs to know of a tensor.
struct alignas(64) TensorMap {
  std::array<std::uint64_t, 16> opaque;
};

/// A tensor of 16-bit elements, innermost axis first. That axis is contiguous, so it has no stride.
struct TiledTensor {
  const void* data = nullptr;
  std::array<std::uint64_t, 4> sizes{};
  std::array<std::uint64_t, 3> stride_bytes{};
  std::uint32_t box_columns = 0;
  std::uint32_t box_rows = 0;
};

/// Boxes land with the 128-byte swizzle, and with zeros where they reach past the tensor.
[[nodiscard]] TensorMap make_tensor_map(const TiledTensor& tensor);

}  // namespace fullwarp::gpu
