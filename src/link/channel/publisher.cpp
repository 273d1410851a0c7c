#include <fmt/core.h>

#include <algorithm>
#include <condition_variable>

#include "base/text.hpp"
#include "device/gpu/build_info.hpp"
#include "device/gpu/ordering.hpp"
#include "link/channel/connection_server.hpp"
#include "link/channel/manifest.hpp"
#include "link/channel/pool_writer.hpp"
#include "link/channel/stream_callbacks.hpp"

namespace fullwarp::link {
namespace {

/// What readers get after the last message: the end, or `PeerLost`.
enum class CloseReason : std::uint8_t { clean, aborted };

}  // namespace

class Publisher::State {
 public:
  State(CloseOnForkDescriptor listener, std::string_view name, const ChannelOptions& options)
      : channel(name, options), writer(channel, options) {
    if (options.device.is_cuda()) stream_callbacks_.emplace(options.device.index);
    server_ = std::make_unique<ConnectionServer>(channel, std::move(listener));
  }

  void publish(std::span<const NamedTensor> tensors, Bytes bytes, Stream stream,
               const CallDeadline& deadline) {
    if constexpr (gpu::kBuiltWithCuda) {
      if (stream_callbacks_ && gpu::is_capturing(stream))
        throw Unsupported("a message cannot be published on a stream that is being captured");
    }
    if (try_to_publish_in_place(tensors, bytes)) return;
    OutgoingMessage message;
    do {
      message = {{tensors.begin(), tensors.end()}};
    } while (!writer.try_place(message, stream, deadline));

    std::size_t slot = 0;
    wait_until(channel, {Awaited::reader_and_slot, deadline}, [&](Effort effort) {
      if (stream_callbacks_) server_->share_new_chunks();
      const std::optional<std::size_t> reserved = try_to_reserve(message.tensors, bytes, effort);
      if (!reserved) return false;
      slot = *reserved;
      channel.leases.resources_of(slot).owners = std::move(message.placement.owners);
      channel.leases.resources_of(slot).is_aliased = message.placement.is_aliased;
      if (stream_callbacks_) {
        ++unannounced_;
      } else {
        channel.leases.announce(slot, channel.manifests->base());
      }
      // Collecting is slow, so it comes once the message is on its way.
      channel.leases.collect();
      return true;
    });
    // The sources of copies must live until the copies are done.
    if (stream_callbacks_)
      stream_callbacks_->run(message.streams,
                             [this, slot, sources = std::move(message.sources)](
                                 const std::exception_ptr& error) { announce(slot, error); });
  }

  void close(CloseReason reason) {
    if (!channel.fork_guard.is_same_process()) return;
    std::unique_lock lock(channel.mutex);
    if (std::exchange(channel.is_closed, true)) return;
    // Another thread may be between reserving a slot and handing it to the GPU's queue.
    all_announced_.wait(lock, [&] { return unannounced_ == 0; });
    ControlBlock::Signals& signals = channel.control.signals();
    // After a GPU error, readers must not take the end for a clean one.
    if (reason == CloseReason::clean && !channel.gpu_error) signals.is_closed = 1;
    signals.to_readers.notify();
    signals.to_publisher.notify();
    std::unique_ptr<ConnectionServer> server = std::move(server_);
    lock.unlock();
    server.reset();
  }

  ChannelState channel;
  PoolWriter writer;
  const int exceptions_at_construction = std::uncaught_exceptions();

 private:
  /// A slot with the message's manifest, if there is a reader and room. The caller holds the mutex.
  std::optional<std::size_t> try_to_reserve(std::span<const NamedTensor> tensors, Bytes bytes,
                                            Effort effort) {
    if (channel.leases.receiving_readers() == 0 || !channel.leases.has_free_slot()) return std::nullopt;
    const std::size_t size = manifest_size(tensors, bytes);
    // A reader keeps a view of the bytes, for longer than an entry of the ring lasts.
    const bool is_inline = bytes.empty() && size <= sizeof(ControlBlock::InlineManifest);
    std::optional<Block> block =
        is_inline ? std::nullopt : channel.manifests->try_allocate(size, nullptr, effort);
    if (!is_inline && !block) return std::nullopt;
    const std::size_t slot = channel.leases.reserve_slot();
    LeaseTable::MessageResources& resources = channel.leases.resources_of(slot);
    write_manifest(tensors, bytes, channel.pool->base(),
                   block ? static_cast<std::byte*>(block->data()) : resources.inline_manifest.data());
    resources.manifest_bytes = size;
    if (block) resources.manifest = std::move(*block);
    return slot;
  }

  /// For a message that needs no copy, no mapping and no wait.
  bool try_to_publish_in_place(std::span<const NamedTensor> tensors, Bytes bytes) {
    if (!std::ranges::all_of(tensors,
                             [&](const NamedTensor& named) { return writer.is_in_place(named.tensor); }) ||
        stream_callbacks_)
      return false;
    const std::scoped_lock lock(channel.mutex);
    if (channel.is_closed) return false;
    channel.leases.notice_stops();
    const std::optional<std::size_t> slot = try_to_reserve(tensors, bytes, Effort::fast_path);
    if (!slot) return false;
    for (const NamedTensor& named : tensors)
      channel.leases.resources_of(*slot).owners.push_back(
          static_cast<BorrowedBuffer&>(*named.tensor.owner).block());
    channel.leases.announce(*slot, channel.manifests->base());
    channel.leases.collect();
    if (!tensors.empty())
      writer.prepare_next_buffer(static_cast<BorrowedBuffer&>(*tensors[0].tensor.owner).size());
    return true;
  }

  /// Called once the GPU has written the message, or has failed.
  void announce(std::size_t slot, const std::exception_ptr& error) {
    const std::scoped_lock lock(channel.mutex);
    if (error) channel.gpu_error = error;
    channel.gpu_error ? channel.leases.free_slot(slot)
                      : channel.leases.announce(slot, channel.manifests->base());
    if (--unannounced_ == 0) all_announced_.notify_all();
  }

  /// Messages that have a slot and wait for the GPU. The channel's mutex guards this and `server_`.
  std::size_t unannounced_ = 0;
  std::condition_variable all_announced_;
  std::unique_ptr<ConnectionServer> server_;
  /// Empty on the CPU.
  std::optional<StreamCallbacks> stream_callbacks_;
};

Publisher::Publisher(std::string_view name, const ChannelOptions& options)
    : state_(std::make_unique<State>(listen_as(name), name, options)) {}
Publisher::Publisher(Publisher&&) noexcept = default;

Publisher::~Publisher() {
  if (state_ && !state_->channel.fork_guard.is_same_process()) leak(state_);
  if (!state_) return;
  const bool is_unwinding = std::uncaught_exceptions() > state_->exceptions_at_construction;
  state_->close(is_unwinding ? CloseReason::aborted : CloseReason::clean);
}

void Publisher::wait_for_readers(std::size_t count, Timeout timeout) {
  if (count > kMostReaders) throw InvalidInput(fmt::format("a channel has at most {} readers", kMostReaders));
  wait_until(state_->channel, {Awaited::readers, CallDeadline(timeout), count},
             [&](Effort) { return state_->channel.leases.receiving_readers() >= count; });
}

Tensor Publisher::borrow(DType type, const Extents& shape, Stream stream, Timeout timeout) {
  return state_->writer.borrow(type, shape, stream, CallDeadline(timeout));
}

void Publisher::publish(std::span<const NamedTensor> tensors, Bytes bytes, Stream stream, Timeout timeout) {
  state_->channel.fork_guard.require_same_process("a publisher");
  require_distinct_names(tensors);
  state_->publish(tensors, bytes, stream, CallDeadline(timeout));
}

void Publisher::wait_until_received(Timeout timeout) {
  wait_until(state_->channel, {Awaited::receipt, CallDeadline(timeout)},
             [&](Effort) { return state_->channel.leases.is_all_received(); });
}

Receipt Publisher::wait_until_finished(Timeout timeout) {
  Receipt receipt;
  wait_until(state_->channel, {Awaited::receipt, CallDeadline(timeout)}, [&](Effort) {
    receipt = state_->channel.leases.receipt();
    return state_->channel.leases.is_all_finished();
  });
  return receipt;
}

void Publisher::flush(Timeout timeout) {
  wait_until(state_->channel, {Awaited::release, CallDeadline(timeout)},
             [&](Effort) { return state_->channel.leases.in_flight() == 0; });
}

void Publisher::close() { state_->close(CloseReason::clean); }
void Publisher::abort() { state_->close(CloseReason::aborted); }

ChannelStatus Publisher::status() const {
  state_->channel.fork_guard.require_same_process("a publisher");
  const std::scoped_lock lock(state_->channel.mutex);
  return state_->channel.status();
}

}  // namespace fullwarp::link
