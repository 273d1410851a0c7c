#pragma once

#include <condition_variable>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "link/deadline.hpp"
#include "link/fork.hpp"
#include "link/pool/heap.hpp"
#include "link/spin_lock.hpp"

namespace fullwarp::link {

/// A heap behind a lock, with the queue of requests that wait for room. It is destroyed once its last owner
/// and its last block have both gone. Blocks are counted under the lock, which spares them a shared pointer.
class PoolState : public std::enable_shared_from_this<PoolState> {
 public:
  /// Its limit can later be raised to `capacity`. Throws `InvalidInput`, `Unsupported` or `OutOfMemory`.
  [[nodiscard]] static std::shared_ptr<PoolState> make(PoolOptions options, bool is_shareable,
                                                       std::size_t capacity = 0);
  /// A pool for this process alone, which grows for as long as that GPU has memory.
  [[nodiscard]] static std::shared_ptr<PoolState> make_private(Device gpu);

  PoolState(Device device, Heap heap) : device_(device), heap_(std::move(heap)) {}

  [[nodiscard]] Device device() const { return device_; }
  [[nodiscard]] std::byte* base() const { return heap_.backing().base(); }

  [[nodiscard]] Block allocate(std::size_t bytes, Stream stream);
  /// Empty while blocks in use take the room. Throws `OutOfMemory` if no wait would help.
  [[nodiscard]] std::optional<Block> try_allocate(std::size_t bytes, Stream stream, Effort effort);
  void free(Block& block) noexcept;

  Request enqueue(std::size_t bytes, Pool::Callback callback, Stream stream, Timeout timeout);
  bool cancel(std::uint64_t id);
  /// Cancels all waiting requests, and ends the thread.
  void shut_down();

  [[nodiscard]] PoolStatistics statistics() const;
  std::size_t trim();
  void raise_limit(std::size_t bytes);

  struct SharedChunk {
    std::size_t bytes;
    Descriptor descriptor;
  };
  /// Empty past the last. It is for a pool that is never trimmed.
  [[nodiscard]] std::optional<SharedChunk> share_chunk(std::size_t index) const;
  [[nodiscard]] Descriptor share_whole() const { return heap_.backing().share(0); }

 private:
  struct Waiter {
    std::uint64_t id;
    std::size_t bytes;
    Stream stream;
    Deadline deadline;
    Pool::Callback callback;
    Block block{};
    std::exception_ptr error{};
  };

  [[nodiscard]] Block block_at(Arena::Node node, std::size_t bytes, Stream stream);
  [[nodiscard]] std::optional<Block> try_locked(std::size_t bytes, Stream stream);
  /// True if the waiter now has a block or an error.
  [[nodiscard]] bool try_complete(Waiter& waiter);
  void serve_waiters();
  static void release_owner(PoolState* state);

  Device device_;
  ForkGuard fork_guard_;
  mutable SpinLock mutex_;
  Heap heap_;
  std::list<Waiter> waiters_;
  std::uint64_t last_id_ = 0;
  std::condition_variable_any changed_;
  std::thread thread_;
  bool is_shut_down_ = false, is_unowned_ = false;
};

}  // namespace fullwarp::link
