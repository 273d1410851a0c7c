#include "tensor/owned_tensor.hpp"

#include <algorithm>
#include <array>

#include "base/arithmetic.hpp"
#include "device/cpu/host.hpp"
#include "device/cpu/memory.hpp"
#include "device/cpu/parallel.hpp"
#include "device/gpu/build_info.hpp"
#include "device/gpu/device.hpp"
#include "device/gpu/memory.hpp"
#include "device/gpu/stream.hpp"
#include "tensor/convert.hpp"
#include "tensor/dtype.hpp"
#include "tensor/layout.hpp"
#include "tensor/shape.hpp"

namespace fullwarp {
namespace {

std::int64_t byte_offset(const ConstTensorView& tensor, std::int64_t element) {
  std::int64_t offset = 0;
  for (std::size_t axis = tensor.shape.size(); axis-- > 0; element /= tensor.shape[axis]) {
    offset += element % tensor.shape[axis] * tensor.strides[axis];
  }
  return offset * size_of(tensor.dtype);
}

void convert_on_host(const ConstTensorView& from, const TensorView& to) {
  constexpr std::int64_t kPiece = 1024;
  constexpr std::int64_t kTask = 64 * kPiece;
  const auto count = static_cast<std::int64_t>(element_count(from.shape));
  const std::size_t rank = from.shape.size();
  // A run is what one stride walks: the last axis, or everything when both are packed.
  const bool packed = from.strides == packed_strides(from.shape) && to.strides == from.strides;
  const std::int64_t run = packed ? count : from.shape[rank - 1];
  const std::int64_t from_stride = packed ? 1 : from.strides[rank - 1];
  const std::int64_t to_stride = packed ? 1 : to.strides[rank - 1];
  const cpu::Isa isa = cpu::chosen_isa();

  cpu::parallel_for(ceil_div(count, kTask), cpu::usable_cores(), [&](std::int64_t task, int) {
    std::array<float, kPiece> piece;
    const std::int64_t end = std::min(count, (task + 1) * kTask);
    for (std::int64_t at = task * kTask; at < end;) {
      const std::int64_t length = std::min({kPiece, end - at, run - at % run});
      cpu::widen(static_cast<const std::byte*>(from.data) + byte_offset(from, at),
                 {from.dtype, 1, length, 0, from_stride}, piece.data(), isa);
      cpu::narrow(piece.data(), static_cast<std::byte*>(to.data) + byte_offset(to, at),
                  {to.dtype, 1, length, 0, to_stride}, isa);
      at += length;
    }
  });
}

void transfer([[maybe_unused]] Device device, [[maybe_unused]] void* to, [[maybe_unused]] const void* from,
              [[maybe_unused]] std::size_t bytes, [[maybe_unused]] Stream stream) {
  if constexpr (gpu::kBuiltWithCuda) {
    const gpu::DeviceScope scope(device.index);
    gpu::copy_async(to, from, bytes, stream);
    gpu::synchronize(stream);
  }
}

}  // namespace

Allocator& allocator_for(Device device) {
  if (!device.is_cuda()) return cpu::host_allocator();
  static_cast<void>(gpu::properties(device.index));
  if constexpr (gpu::kBuiltWithCuda) return gpu::direct_allocator(device.index);
  __builtin_unreachable();  // without CUDA, `properties` throws
}

OwnedTensor::OwnedTensor(DType dtype, const Extents& shape, Device device)
    : OwnedTensor(dtype, shape, packed_strides(shape), device, allocator_for(device)) {}

OwnedTensor::OwnedTensor(DType dtype, const Extents& shape, const Extents& strides, Device device,
                         Allocator& allocator)
    : memory_(allocator, checked_bytes({static_cast<std::int64_t>(element_count(shape)), size_of(dtype)})),
      view_(memory_.data(), dtype, device, shape, strides) {}

void copy_tensor(const ConstTensorView& from, const TensorView& to, Stream stream) {
  require_compute_type(from.dtype, "the tensor");
  require_compute_type(to.dtype, "the tensor's copy");
  if (is_empty(from.shape)) return;
  const auto staged_bytes = [](const ConstTensorView& tensor) {
    return tensor.device.is_cuda() ? static_cast<std::size_t>(byte_range(tensor).high) : 0;
  };
  const Allocation downloaded(cpu::host_allocator(), staged_bytes(from));
  const Allocation to_upload(cpu::host_allocator(), staged_bytes(to));
  ConstTensorView source = from;
  TensorView destination = to;
  if (from.device.is_cuda()) {
    transfer(from.device, downloaded.data(), from.data, downloaded.bytes(), stream);
    source.data = downloaded.data();
  }
  if (to.device.is_cuda()) destination.data = to_upload.data();
  convert_on_host(source, destination);
  if (to.device.is_cuda()) transfer(to.device, to.data, to_upload.data(), to_upload.bytes(), stream);
}

void fill_tensor(const TensorView& to, float value, Stream stream) {
  Extents no_strides = to.shape;
  std::ranges::fill(no_strides, 0);
  copy_tensor({&value, DType::fp32, Device::cpu(), to.shape, no_strides}, to, stream);
}

OwnedTensor to_host(const ConstTensorView& from, DType dtype, Stream stream) {
  OwnedTensor copy(dtype, from.shape);
  copy_tensor(from, copy.view(), stream);
  return copy;
}

}  // namespace fullwarp
