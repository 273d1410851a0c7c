#pragma once

#include <cstddef>
#include <span>

#include "base/allocation.hpp"
#include "fullwarp/tensor/view.hpp"

namespace fullwarp {

/// The plain allocator of a device. Throws `Unsupported` if there is no such device.
[[nodiscard]] Allocator& allocator_for(Device device);

/// A tensor that owns its memory, with no gaps in it. It starts uninitialised.
class OwnedTensor {
 public:
  OwnedTensor() = default;
  OwnedTensor(DType dtype, const Extents& shape, Device device = Device::cpu());
  /// `strides` may order the axes in any way that leaves no gap.
  OwnedTensor(DType dtype, const Extents& shape, const Extents& strides, Device device, Allocator& allocator);

  [[nodiscard]] const TensorView& view() const { return view_; }
  [[nodiscard]] std::size_t bytes() const { return memory_.bytes(); }

  /// For an fp32 tensor on the host.
  [[nodiscard]] std::span<float> floats() const { return {memory_.data<float>(), bytes() / sizeof(float)}; }

 private:
  Allocation memory_;
  TensorView view_;
};

/// Copies between tensors of one shape, on any devices, converting between compute types and layouts.
/// Strides must not be negative, and `to` must have no gaps. Returns when the copy is done.
void copy_tensor(const ConstTensorView& from, const TensorView& to, Stream stream = nullptr);

void fill_tensor(const TensorView& to, float value, Stream stream = nullptr);

/// A packed copy on the host.
[[nodiscard]] OwnedTensor to_host(const ConstTensorView& from, DType dtype, Stream stream = nullptr);

}  // namespace fullwarp
