#pragma once

#include <memory>
#include <span>
#include <vector>

#include "link/channel/publisher_wait.hpp"

namespace fullwarp::link {

/// A message on its way into the pool.
struct OutgoingMessage {
  std::vector<NamedTensor> tensors;
  PoolPlacement placement{};
  /// The room for the copies. Being a borrowed buffer, it tells stall detection on other threads that this
  /// thread is about to publish.
  std::shared_ptr<BorrowedBuffer> copies{};
  /// The owners of the tensors that were copied there.
  std::vector<std::shared_ptr<Owner>> sources{};
  /// On a GPU, the message is complete once the work on these has ended.
  std::vector<Stream> streams{};
};

/// Gets a publisher's tensors into the channel's pool: it lends memory there, and copies other tensors in.
class PoolWriter {
 public:
  PoolWriter(ChannelState& channel, const ChannelOptions& options);

  [[nodiscard]] Tensor borrow(DType type, const Extents& shape, Stream stream, const CallDeadline& deadline);

  /// Whether this channel lent the tensor with shared writes, and it is packed. Its owner is then a
  /// `BorrowedBuffer`.
  [[nodiscard]] bool is_in_place(const Tensor& tensor) const;

  /// Takes most of the next `borrow` of that size out of the time to answer a message. It uses only room that
  /// is free. For tensors that are in place; the caller holds the channel's mutex.
  void prepare_next_buffer(std::size_t bytes);

  /// Points the message's tensors at their values in the pool. Returns false if it had to wait for the room
  /// of a borrowed tensor; the caller then starts again with a new `message`.
  [[nodiscard]] bool try_place(OutgoingMessage& message, Stream stream, const CallDeadline& deadline);

 private:
  /// Null unless one of that size is prepared.
  [[nodiscard]] std::shared_ptr<BorrowedBuffer> take_next_buffer(std::size_t bytes);
  void raise_default_limit(std::size_t message_bytes);
  /// Null if `blocking_holds`, which made new room necessary, all end first.
  [[nodiscard]] std::shared_ptr<BorrowedBuffer> allocate(
      std::size_t bytes, Stream stream, const CallDeadline& deadline,
      std::span<const std::weak_ptr<Owner>> blocking_holds = {});
  /// The buffer that the tensor lies in. Null if the tensor must be copied.
  [[nodiscard]] std::shared_ptr<BorrowedBuffer> buffer_of(const Tensor& tensor);
  /// Places the tensors that were borrowed, lists the rest as to be copied, and returns the buffers' size.
  [[nodiscard]] std::size_t place_borrowed(OutgoingMessage& message, Stream stream);
  void copy_the_rest(OutgoingMessage& message, Stream stream);

  ChannelState& channel_;
  const Device device_;
  const bool has_default_limit_;
  /// Unless writes are shared, one of these gives borrowed tensors their memory.
  std::shared_ptr<const Descriptor> pool_file_;
  std::shared_ptr<PoolState> gpu_staging_;
};

}  // namespace fullwarp::link
