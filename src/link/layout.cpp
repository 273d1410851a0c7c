#include "link/layout.hpp"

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
#include "tensor/shape.hpp"

namespace fullwarp::link {
namespace {

/// Far beyond any memory, and far from overflowing.
constexpr std::int64_t kLargestReach = std::int64_t{1} << 60;

[[noreturn]] void refuse_overflow() { throw InvalidInput("the tensor's size overflows"); }

std::int64_t bounded_product(std::int64_t first, std::int64_t second) {
  std::int64_t product = 0;
  if (__builtin_mul_overflow(first, second, &product) || product > kLargestReach || product < -kLargestReach)
    refuse_overflow();
  return product;
}

void gather_on_gpu([[maybe_unused]] const Tensor& from, [[maybe_unused]] void* to,
                   [[maybe_unused]] Stream stream) {
  if constexpr (gpu::kBuiltWithCuda) {
    if (reinterpret_cast<std::uintptr_t>(from.data) % from.type.bytes() != 0)
      throw InvalidInput("the tensor is not aligned to its elements");
    const auto count = static_cast<std::int64_t>(from.bytes() / from.type.bytes());
    gpu::Gather job{static_cast<char*>(to),
                    static_cast<const char*>(from.data),
                    count,
                    static_cast<int>(from.shape.size()),
                    static_cast<int>(from.type.bytes()),
                    {},
                    {}};
    std::ranges::copy(from.shape, job.shape);
    std::ranges::copy(strides_of(from), job.strides);
    const gpu::Kernel kernel = gpu::gather_kernel();
    gpu::launch(kernel, std::min<std::int64_t>(ceil_div<std::int64_t>(count, kernel.threads), 1 << 16),
                stream, job);
  }
}

void copy_with_gpu([[maybe_unused]] const Tensor& to, const Tensor& from, [[maybe_unused]] bool dense,
                   [[maybe_unused]] Stream stream) {
  const int device = to.device.is_cuda() ? to.device.index : from.device.index;
  static_cast<void>(gpu::properties(device));
  if constexpr (gpu::kBuiltWithCuda) {
    const gpu::DeviceScope scope(device);
    if (dense) {
      gpu::copy_async(to.data, from.data, from.bytes(), stream);
    } else if (from.device == to.device) {
      gather_on_gpu(from, to.data, stream);
    } else if (!from.device.is_cuda()) {
      // CUDA has read pageable memory by the time that it returns.
      std::vector<std::byte> packed(from.bytes());
      gather(from, packed.data());
      gpu::copy_async(to.data, packed.data(), packed.size(), stream);
    } else {
      throw Unsupported(
          "a tensor with gaps cannot be copied from a GPU to another device. Make it contiguous first");
    }
    // The caller may write to memory on the host as soon as we return.
    if (!to.device.is_cuda() || (!from.device.is_cuda() && gpu::is_pinned(from.data)))
      gpu::synchronize(stream);
  }
}

}  // namespace

std::size_t Tensor::bytes() const {
  if (!can_be_sent(type))
    throw InvalidInput(fmt::format("DLPack's type {} with {} bits cannot be sent", type.code, type.bits));
  if (strides.size() != 0 && strides.size() != shape.size())
    throw InvalidInput("the tensor's shape and strides differ in rank");
  auto product = static_cast<std::int64_t>(type.bytes());
  bool has_none = false;
  for (const std::int64_t size : shape) {
    has_none = has_none || size == 0;
    if (size < 0) throw InvalidInput(fmt::format("the shape {} has a negative size", to_text(shape)));
    product = bounded_product(product, std::max<std::int64_t>(1, size));
  }
  return has_none ? 0 : static_cast<std::size_t>(product);
}

Extents strides_of(const Tensor& tensor) {
  return tensor.strides.size() == 0 ? packed_strides(tensor.shape) : tensor.strides;
}

Reach reach_of(const Tensor& tensor) {
  if (tensor.bytes() == 0) return {};
  const auto element = static_cast<std::int64_t>(tensor.type.bytes());
  const Extents strides = strides_of(tensor);
  Reach reach{0, element};
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    const std::int64_t span =
        bounded_product(bounded_product(strides[axis], tensor.shape[axis] - 1), element);
    std::int64_t& end = span < 0 ? reach.low : reach.high;
    end = bounded_product(end + span, 1);
  }
  return reach;
}

bool is_dense(const Tensor& tensor) {
  if (tensor.bytes() == 0 || tensor.strides.size() == 0) return true;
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

bool is_row_major(const Tensor& tensor) {
  if (tensor.bytes() == 0) return true;
  const Extents strides = strides_of(tensor);
  const Extents packed = packed_strides(tensor.shape);
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    if (tensor.shape[axis] > 1 && strides[axis] != packed[axis]) return false;
  }
  return true;
}

void gather(const Tensor& from, std::byte* to) {
  const std::size_t bytes = from.bytes();
  if (bytes == 0) return;
  const Extents strides = strides_of(from);
  const auto element = static_cast<std::int64_t>(from.type.bytes());
  // The last axes go as one run where they have no gaps.
  std::size_t outer = strides.size();
  std::int64_t run = 1;
  for (; outer > 0 && (strides[outer - 1] == run || from.shape[outer - 1] == 1); --outer)
    run *= from.shape[outer - 1];
  const auto run_bytes = static_cast<std::size_t>(run * element);

  std::array<std::int64_t, Extents::kMaxRank> index{};
  std::int64_t offset = 0;
  for (std::size_t written = 0; written < bytes; written += run_bytes) {
    std::memcpy(to + written, static_cast<const std::byte*>(from.data) + offset * element, run_bytes);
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

void copy_into(Tensor& to, const Tensor& from, Stream stream) {
  if (from.bytes() == 0) return;
  const bool dense = is_dense(from);
  if (dense) to.strides = strides_of(from);
  if (to.device.is_cuda() || from.device.is_cuda()) {
    copy_with_gpu(to, from, dense, stream);
    return;
  }
  if (dense) {
    std::memcpy(to.data, from.data, from.bytes());
  } else {
    gather(from, static_cast<std::byte*>(to.data));
  }
}

}  // namespace fullwarp::link
