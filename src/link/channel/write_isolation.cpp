#include "link/channel/write_isolation.hpp"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.hpp"
#include "device/gpu/build_info.hpp"
#include "device/gpu/device.hpp"
#include "device/gpu/memory.hpp"
#include "device/gpu/ordering.hpp"
#include "link/pool/pool_state.hpp"
#include "tensor/layout.hpp"

namespace fullwarp::link {
namespace {

/// All the bytes from its first element to its last.
std::span<std::byte> memory_of(const Tensor& tensor) {
  const ByteRange range = byte_range(tensor.view());
  return {static_cast<std::byte*>(tensor.data) + range.low, static_cast<std::size_t>(range.high - range.low)};
}

void move_tensor(Tensor& tensor, std::span<std::byte> from, std::byte* to) {
  tensor.data = to + (static_cast<std::byte*>(tensor.data) - from.data());
}

std::size_t room_for(std::size_t bytes) { return round_up(bytes, kTensorAlignment); }

}  // namespace

MessageMemory WriteIsolation::isolate(Message& message, bool is_sole_holder, Stream stream) {
  const PoolView& pool = connection_.pool();
  const bool is_on_gpu = pool.device.is_cuda();
  MessageMemory memory;
  if (is_on_gpu && !is_sole_holder) copy_on_gpu(message, stream, memory);
  const std::span<NamedTensor> on_host = is_on_gpu ? std::span<NamedTensor>() : message.tensors;

  // The bytes are copied too, since `deserialize` makes a writable tensor of them.
  std::size_t copied_bytes = room_for(message.bytes.size());
  for (const NamedTensor& named : on_host) {
    if (const std::size_t bytes = memory_of(named.tensor).size(); bytes < kLeastMappedBytes)
      copied_bytes += room_for(bytes);
  }
  if (copied_bytes > 0) memory.copies = allocate_aligned(copied_bytes);
  std::byte* next = memory.copies.get();
  const auto copy = [&](Bytes from) {
    std::memcpy(next, from.data(), from.size());
    return std::exchange(next, next + room_for(from.size()));
  };
  if (!message.bytes.empty()) message.bytes = {copy(message.bytes), message.bytes.size()};
  for (NamedTensor& named : on_host) {
    const std::span<std::byte> from = memory_of(named.tensor);
    if (from.size() >= kLeastMappedBytes) {
      memory.views.emplace_front(connection_.pool_file(), static_cast<std::size_t>(from.data() - pool.base),
                                 from.size(),
                                 is_sole_holder ? FileView::Writes::to_file : FileView::Writes::to_copy);
      move_tensor(named.tensor, from, memory.views.front().data());
    } else if (!from.empty()) {
      move_tensor(named.tensor, from, copy(from));
    }
  }
  return memory;
}

// A GPU has no copy-on-write, and a write to a read-only mapping would be a fault that ends the context.
void WriteIsolation::copy_on_gpu(Message& message, [[maybe_unused]] Stream stream,
                                 [[maybe_unused]] MessageMemory& memory) {
  std::size_t bytes = 0;
  for (const NamedTensor& named : message.tensors) bytes += room_for(memory_of(named.tensor).size());
  if (bytes == 0) return;
  if constexpr (gpu::kBuiltWithCuda) {
    if (gpu::is_capturing(stream))
      throw Unsupported(
          "a message that must be copied cannot be received during a capture. Receive it before");
    const Device device = connection_.pool().device;
    const gpu::DeviceScope scope(device.index);
    if (!copy_stream_) copy_stream_ = gpu::make_stream();
    if (!gpu_pool_) gpu_pool_ = PoolState::make_private(device);
    memory.gpu_copies = std::make_shared<Block>(gpu_pool_->allocate(bytes, copy_stream_.get()));
    auto* next = static_cast<std::byte*>(memory.gpu_copies->data());
    for (NamedTensor& named : message.tensors) {
      const std::span<std::byte> from = memory_of(named.tensor);
      if (from.empty()) continue;
      gpu::copy_async(next, from.data(), from.size(), copy_stream_.get());
      move_tensor(named.tensor, from, std::exchange(next, next + room_for(from.size())));
    }
    // A message is complete on every stream.
    gpu::synchronize(copy_stream_.get());
  }
}

}  // namespace fullwarp::link
