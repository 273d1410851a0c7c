#include "link/channel/pool_writer.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <typeinfo>

#include "base/arithmetic.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "device/gpu/build_info.hpp"
#include "device/gpu/ordering.hpp"
#include "link/prefetch.hpp"
#include "tensor/dtype.hpp"
#include "tensor/layout.hpp"

namespace fullwarp::link {
namespace {

bool have_all_ended(std::span<const std::weak_ptr<Owner>> holds) {
  return std::ranges::all_of(holds, &std::weak_ptr<Owner>::expired);
}

bool is_packed(const Tensor& tensor) {
  std::int64_t stride = 1;
  for (std::size_t axis = tensor.shape.size(); axis-- > 0; stride *= tensor.shape[axis]) {
    if (tensor.strides[axis] != stride) return false;
  }
  return true;
}

/// Work that comes later on `later` waits for the work that is now on `earlier`.
void order_streams([[maybe_unused]] Device device, Stream earlier, Stream later) {
  if (earlier == later) return;
  if constexpr (gpu::kBuiltWithCuda) {
    if (gpu::is_capturing(earlier) || gpu::is_capturing(later))
      throw Unsupported("a tensor cannot be published while a stream that uses it is being captured");
    gpu::OrderingEvent mark(device.index);
    mark.place_after(earlier);
    mark.hold_back(later);
  }
}

}  // namespace

PoolWriter::PoolWriter(ChannelState& channel, const ChannelOptions& options)
    : channel_(channel), device_(options.device), has_default_limit_(!options.max_bytes) {
  if (options.shared_writes) return;
  if (device_.is_cuda()) {
    gpu_staging_ = PoolState::make_private(device_);
  } else {
    pool_file_ = std::make_shared<Descriptor>(channel.pool->share_whole());
  }
}

Tensor PoolWriter::borrow(DType type, const Extents& shape, Stream stream, const CallDeadline& deadline) {
  const std::size_t bytes = packed_bytes(type, shape);
  std::shared_ptr<BorrowedBuffer> buffer = channel_.shared_writes ? take_next_buffer(bytes) : nullptr;
  if (buffer) return {buffer->data(), type, device_, shape, packed_strides(shape), std::move(buffer)};
  buffer = allocate(bytes, stream, deadline);
  if (gpu_staging_) {
    buffer->stage_on_gpu(
        std::make_shared<BlockOwner>(gpu_staging_->allocate(bytes, stream), device_, stream));
  } else if (pool_file_) {
    bytes < kLeastMappedBytes ? buffer->stage_on_host()
                              : buffer->map_block(pool_file_, channel_.pool->base());
  }
  {
    const std::scoped_lock lock(channel_.mutex);
    channel_.borrowed.add(buffer);
  }
  return {buffer->data(), type, device_, shape, packed_strides(shape), std::move(buffer)};
}

void PoolWriter::prepare_next_buffer(std::size_t bytes) {
  if (channel_.next_buffer) return;
  std::optional<Block> block = channel_.pool->try_allocate(bytes, nullptr, Effort::fast_path);
  if (!block) return;
  auto buffer =
      std::make_shared<BorrowedBuffer>(std::make_shared<BlockOwner>(std::move(*block), device_, nullptr));
  buffer->set_borrower({});
  channel_.borrowed.add(buffer);
  prefetch_for_writing(buffer->data());
  channel_.next_buffer = std::move(buffer);
}

std::shared_ptr<BorrowedBuffer> PoolWriter::take_next_buffer(std::size_t bytes) {
  channel_.fork_guard.require_same_process("a publisher");
  const std::scoped_lock lock(channel_.mutex);
  if (!channel_.next_buffer || channel_.next_buffer->size() != bytes || channel_.is_closed) return nullptr;
  channel_.next_buffer->set_borrower(std::this_thread::get_id());
  return std::move(channel_.next_buffer);
}

// A reader's `for` loop holds one message while it waits for the next, and so does a publisher's loop. With
// the new message that makes three, and a fourth allows for fragmentation. In a queue, each reader holds a
// different one.
void PoolWriter::raise_default_limit(std::size_t message_bytes) {
  if (!has_default_limit_ || message_bytes <= kDefaultPoolLimit / (3 + kMostReaders)) return;
  const std::scoped_lock lock(channel_.mutex);
  const std::size_t held = channel_.delivery == Delivery::queue ? channel_.leases.receiving_readers() : 1;
  channel_.pool->raise_limit(
      std::min(channel_.pool_capacity, (3 + std::max<std::size_t>(held, 1)) * message_bytes));
}

std::shared_ptr<BorrowedBuffer> PoolWriter::allocate(std::size_t bytes, Stream stream,
                                                     const CallDeadline& deadline,
                                                     std::span<const std::weak_ptr<Owner>> blocking_holds) {
  channel_.fork_guard.require_same_process("a publisher");
  if (const std::size_t most = has_default_limit_ ? kDefaultPoolLimit : channel_.pool_capacity; bytes > most)
    throw OutOfMemory(
        fmt::format("{} is more than the pool's limit of {}. Give the channel a larger max_size",
                    format_bytes(bytes), format_bytes(most)));
  raise_default_limit(bytes);
  std::shared_ptr<BlockOwner> owner;
  wait_until(channel_, {Awaited::pool_room, deadline, bytes}, [&](Effort effort) {
    channel_.next_buffer.reset();
    std::optional<Block> block = channel_.pool->try_allocate(bytes, stream, effort);
    if (block && !device_.is_cuda()) prefetch_for_writing(block->data());
    if (block) owner = std::make_shared<BlockOwner>(std::move(*block), device_, stream);
    return block.has_value() || (!blocking_holds.empty() && have_all_ended(blocking_holds));
  });
  return owner ? std::make_shared<BorrowedBuffer>(std::move(owner)) : nullptr;
}

std::shared_ptr<BorrowedBuffer> PoolWriter::buffer_of(const Tensor& tensor) {
  const ByteRange range = byte_range(tensor.view());
  const auto* data = static_cast<const std::byte*>(tensor.data);
  // PyTorch aborts on a negative stride.
  if (std::ranges::any_of(tensor.strides, [](std::int64_t stride) { return stride < 0; })) return nullptr;
  if (tensor.device != device_ || reinterpret_cast<std::uintptr_t>(data) % alignment_of(tensor.type) != 0)
    return nullptr;
  const std::scoped_lock lock(channel_.mutex);
  return channel_.borrowed.holding(data + range.low, data + range.high);
}

bool PoolWriter::is_in_place(const Tensor& tensor) const {
  const Owner* owner = tensor.owner.get();
  if (!channel_.shared_writes || owner == nullptr || typeid(*owner) != typeid(BorrowedBuffer)) return false;
  const auto* buffer = static_cast<const BorrowedBuffer*>(owner);
  if (tensor.data != buffer->data() || tensor.device != device_) return false;
  const auto offset = static_cast<std::size_t>(buffer->data() - channel_.pool->base());
  return offset < channel_.pool_capacity && tensor.bytes() <= buffer->size() &&
         (tensor.strides.size() == 0 || is_packed(tensor));
}

std::size_t PoolWriter::place_borrowed(OutgoingMessage& message, Stream stream) {
  std::vector<Tensor*> borrowed;
  std::vector<std::shared_ptr<BorrowedBuffer>> buffers;
  for (auto& [name, tensor] : message.tensors) {
    if (tensor.bytes() == 0) {
      tensor.data = channel_.pool->base();
    } else if (tensor.data == nullptr) {
      throw InvalidInput(fmt::format("the tensor {} has no data", quote(name)));
    } else if (std::shared_ptr<BorrowedBuffer> buffer = buffer_of(tensor)) {
      if (device_.is_cuda()) buffer->add_streams_to(message.streams);
      borrowed.push_back(&tensor);
      buffers.push_back(std::move(buffer));
    } else {
      message.placement.to_copy.push_back(&tensor);
    }
  }
  if (gpu_staging_) {
    for (Stream other : message.streams) order_streams(device_, other, stream);
  }
  if (std::ranges::any_of(buffers, &BorrowedBuffer::has_been_placed)) {
    const std::scoped_lock lock(channel_.mutex);
    channel_.leases.collect();
  }
  // No two buffers overlap, so both lists then have the same order.
  std::ranges::sort(borrowed, {}, &Tensor::data);
  std::ranges::sort(buffers, {}, &BorrowedBuffer::data);
  std::size_t borrowed_bytes = 0;
  for (std::size_t first = 0, end = 0; first < buffers.size(); first = end) {
    while (end < buffers.size() && buffers[end] == buffers[first]) ++end;
    buffers[first]->place(std::span(borrowed).subspan(first, end - first), stream, message.placement);
    borrowed_bytes += buffers[first]->size();
  }
  return borrowed_bytes;
}

bool PoolWriter::try_place(OutgoingMessage& message, Stream stream, const CallDeadline& deadline) {
  if (device_.is_cuda()) message.streams = {stream};
  const std::size_t borrowed_bytes = place_borrowed(message, stream);
  PoolPlacement& placement = message.placement;
  std::size_t copied_bytes = 0;
  // Each size is capped just above the capacity, so that the sum cannot overflow.
  for (const Tensor* tensor : placement.to_copy)
    copied_bytes += round_up(std::min(tensor->bytes(), channel_.pool_capacity + 1), Arena::kUnit);
  raise_default_limit(borrowed_bytes + std::min(copied_bytes, kDefaultPoolLimit));
  if (borrowed_bytes > 0 && copied_bytes > 0 &&
      borrowed_bytes + copied_bytes > channel_.pool->statistics().max_bytes) {
    if (placement.blocking_holds.empty())
      throw OutOfMemory(fmt::format(
          "the message's borrowed tensors and its copies together are more than the pool's limit of {}. "
          "Give the channel a larger max_size",
          format_bytes(channel_.pool->statistics().max_bytes)));
    placement.owners.clear();
    wait_until(channel_, {Awaited::pool_room, deadline, copied_bytes},
               [&](Effort) { return have_all_ended(placement.blocking_holds); });
    return false;
  }
  if (copied_bytes > 0) {
    // One block for all copies: a wait for a second block while we hold the first could deadlock.
    const std::size_t bytes = placement.to_copy.size() == 1 ? placement.to_copy[0]->bytes() : copied_bytes;
    message.copies = allocate(bytes, stream, deadline, placement.blocking_holds);
    if (!message.copies) return false;
    copy_the_rest(message, stream);
  }
  // What the caller writes next must come after the copies, on any stream that the tensors have been used
  // on.
  if (gpu_staging_) {
    for (Stream other : message.streams) order_streams(device_, stream, other);
  }
  return true;
}

void PoolWriter::copy_the_rest(OutgoingMessage& message, Stream stream) {
  {
    const std::scoped_lock lock(channel_.mutex);
    channel_.borrowed.add(message.copies);
  }
  std::byte* next = message.copies->data();
  for (Tensor* tensor : message.placement.to_copy) {
    Tensor copy{next, tensor->type, device_, tensor->shape};
    if (tensor->owner) tensor->owner->used_on(stream);
    copy.strides = copy_dense(tensor->view(), copy.data, copy.device, stream);
    next += round_up(tensor->bytes(), Arena::kUnit);
    message.sources.push_back(std::exchange(*tensor, copy).owner);
  }
  message.copies->place({}, stream, message.placement);
}

}  // namespace fullwarp::link
