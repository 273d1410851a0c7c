#include "tensor/layout.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "base/arithmetic.hpp"
#include "device/gpu/build_info.hpp"
#include "device/gpu/device.hpp"
#include "device/gpu/gather.hpp"
#include "device/gpu/memory.hpp"
#include "device/gpu/stream.hpp"
#include "tensor/dtype.hpp"
#include "tensor/shape.hpp"

namespace fullwarp {
namespace {

/// Far beyond any memory, and far from overflowing.
constexpr std::int64_t kLargestOffset = std::int64_t{1} << 60;

/// Apart, so that `bounded_product` is small enough to inline.
[[noreturn]] void refuse_overflow() { throw InvalidInput("the tensor's size overflows"); }

std::int64_t bounded_product(std::int64_t first, std::int64_t second) {
  std::int64_t product = 0;
  if (__builtin_mul_overflow(first, second, &product) || product > kLargestOffset ||
      product < -kLargestOffset)
    refuse_overflow();
  return product;
}

void require_whole_bytes(const ConstTensorView& tensor) {
  if (is_sub_byte(tensor.dtype) && !is_row_major(tensor))
    throw InvalidInput(fmt::format("a tensor of {} must be contiguous", name_of(tensor.dtype)));
}

void gather_on_gpu([[maybe_unused]] const ConstTensorView& from, [[maybe_unused]] void* to,
                   [[maybe_unused]] Stream stream) {
  if constexpr (gpu::kBuiltWithCuda) {
    if (reinterpret_cast<std::uintptr_t>(from.data) % from.dtype.bytes() != 0)
      throw InvalidInput("the tensor is not aligned to its elements");
    const auto count = static_cast<std::int64_t>(element_count(from.shape));
    gpu::Gather job{static_cast<char*>(to),
                    static_cast<const char*>(from.data),
                    count,
                    static_cast<int>(from.shape.size()),
                    static_cast<int>(from.dtype.bytes()),
                    {},
                    {}};
    std::ranges::copy(from.shape, job.shape);
    std::ranges::copy(from.strides, job.strides);
    const gpu::Kernel kernel = gpu::gather_kernel();
    gpu::launch(kernel, std::min<std::int64_t>(ceil_div<std::int64_t>(count, kernel.threads), 1 << 16),
                stream, job);
  }
}

void copy_with_gpu(const ConstTensorView& from, [[maybe_unused]] void* to, Device to_device,
                   [[maybe_unused]] Stream stream) {
  const int device = to_device.is_cuda() ? to_device.index : from.device.index;
  static_cast<void>(gpu::properties(device));
  if constexpr (gpu::kBuiltWithCuda) {
    const gpu::DeviceScope scope(device);
    const std::size_t bytes = packed_bytes(from.dtype, from.shape);
    if (is_dense(from)) {
      gpu::copy_async(to, from.data, bytes, stream);
    } else if (from.device == to_device) {
      gather_on_gpu(from, to, stream);
    } else if (!from.device.is_cuda()) {
      // CUDA has read pageable memory by the time that it returns.
      std::vector<std::byte> packed(bytes);
      gather(from, packed.data());
      gpu::copy_async(to, packed.data(), bytes, stream);
    } else {
      throw Unsupported(
          "a tensor with gaps cannot be copied from a GPU to another device. Make it contiguous first");
    }
    // The caller may write to memory on the host as soon as we return.
    if (!to_device.is_cuda() || (!from.device.is_cuda() && gpu::is_pinned(from.data)))
      gpu::synchronize(stream);
  }
}

}  // namespace

std::size_t packed_bytes(DType dtype, const Extents& shape) {
  if (!is_known(dtype)) throw InvalidInput(name_of(dtype) + " is not supported");
  std::int64_t product = is_sub_byte(dtype) ? dtype.bits : size_of(dtype);
  bool has_no_elements = false;
  for (const std::int64_t size : shape) {
    has_no_elements = has_no_elements || size == 0;
    if (size < 0) throw InvalidInput(fmt::format("the shape {} has a negative size", to_text(shape)));
    product = bounded_product(product, std::max<std::int64_t>(1, size));
  }
  if (has_no_elements) return 0;
  if (!is_sub_byte(dtype)) return static_cast<std::size_t>(product);
  if (product % 8 != 0)
    throw InvalidInput(
        fmt::format("{} of the shape {} does not fill whole bytes", name_of(dtype), to_text(shape)));
  return static_cast<std::size_t>(product / 8);
}

ByteRange byte_range(DType dtype, const Extents& shape, const Extents& strides) {
  const std::size_t bytes = packed_bytes(dtype, shape);
  if (bytes == 0) return {};
  if (is_sub_byte(dtype)) {
    require_whole_bytes({nullptr, dtype, {}, shape, strides});
    return {0, static_cast<std::int64_t>(bytes)};
  }
  const std::int64_t element = size_of(dtype);
  ByteRange range{0, element};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t span = bounded_product(bounded_product(strides[axis], shape[axis] - 1), element);
    std::int64_t& end = span < 0 ? range.low : range.high;
    end = bounded_product(end + span, 1);
  }
  return range;
}

bool is_dense(const ConstTensorView& tensor) {
  if (packed_bytes(tensor.dtype, tensor.shape) == 0) return true;
  require_whole_bytes(tensor);
  // Each axis must step over exactly those that step less.
  std::int64_t covered = 1;
  for (auto left = std::ranges::count_if(tensor.shape, [](std::int64_t size) { return size > 1; }); left > 0;
       --left) {
    std::size_t axis = 0;
    while (axis < tensor.shape.size() && (tensor.shape[axis] == 1 || tensor.strides[axis] != covered)) ++axis;
    if (axis == tensor.shape.size()) return false;
    covered *= tensor.shape[axis];
  }
  return true;
}

bool is_row_major(const ConstTensorView& tensor) {
  if (packed_bytes(tensor.dtype, tensor.shape) == 0) return true;
  const Extents packed = packed_strides(tensor.shape);
  for (std::size_t axis = 0; axis < packed.size(); ++axis) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != packed[axis]) return false;
  }
  return true;
}

void gather(const ConstTensorView& from, void* to) {
  const std::size_t bytes = packed_bytes(from.dtype, from.shape);
  if (bytes == 0) return;
  const Extents& strides = from.strides;
  const std::int64_t element = size_of(from.dtype);
  // The last axes go as one run where they have no gaps.
  std::size_t outer = from.shape.size();
  std::int64_t run = 1;
  for (; outer > 0 && (strides[outer - 1] == run || from.shape[outer - 1] == 1); --outer)
    run *= from.shape[outer - 1];
  const auto run_bytes = static_cast<std::size_t>(run * element);

  std::array<std::int64_t, Extents::kMaxRank> index{};
  std::int64_t offset = 0;
  for (std::size_t written = 0; written < bytes; written += run_bytes) {
    std::memcpy(static_cast<std::byte*>(to) + written,
                static_cast<const std::byte*>(from.data) + offset * element, run_bytes);
    for (std::size_t axis = outer; axis-- > 0;) {
      if (++index[axis] < from.shape[axis]) {
        offset += strides[axis];
        break;
      }
      offset -= strides[axis] * (from.shape[axis] - 1);
      index[axis] = 0;
    }
  }
}

Extents copy_dense(const ConstTensorView& from, void* to, Device to_device, Stream stream) {
  const std::size_t bytes = packed_bytes(from.dtype, from.shape);
  if (bytes == 0) return packed_strides(from.shape);
  const bool dense = is_dense(from);
  if (to_device.is_cuda() || from.device.is_cuda()) {
    copy_with_gpu(from, to, to_device, stream);
  } else if (dense) {
    std::memcpy(to, from.data, bytes);
  } else {
    gather(from, to);
  }
  return dense ? from.strides : packed_strides(from.shape);
}

}  // namespace fullwarp
