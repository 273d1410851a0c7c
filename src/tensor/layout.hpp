#pragma once

#include <cstddef>
#include <cstdint>

#include "fullwarp/tensor/view.hpp"

// Where a tensor's elements lie, and copies that keep their bits. Each function takes any known dtype, and
// throws `InvalidInput` for a dtype or shape that is not valid.
namespace fullwarp {

/// The size of the elements, without gaps.
[[nodiscard]] std::size_t packed_bytes(DType dtype, const Extents& shape);

/// Offsets from `data` to the first byte that a tensor uses, and to just past the last. Both are 0 if the
/// tensor is empty.
struct ByteRange {
  std::int64_t low = 0, high = 0;
};

[[nodiscard]] ByteRange byte_range(DType dtype, const Extents& shape, const Extents& strides);
[[nodiscard]] inline ByteRange byte_range(const ConstTensorView& tensor) {
  return byte_range(tensor.dtype, tensor.shape, tensor.strides);
}

/// Whether the elements fill `packed_bytes` from `data`, in any order of the axes.
[[nodiscard]] bool is_dense(const ConstTensorView& tensor);
[[nodiscard]] bool is_row_major(const ConstTensorView& tensor);

/// Writes a tensor on the CPU in row-major order.
void gather(const ConstTensorView& from, void* to);

/// Copies a tensor into `packed_bytes` of memory on any device, in stream order, and returns the copy's
/// strides: a dense tensor keeps its own. Memory on the CPU is complete on return.
Extents copy_dense(const ConstTensorView& from, void* to, Device to_device, Stream stream);

}  // namespace fullwarp
