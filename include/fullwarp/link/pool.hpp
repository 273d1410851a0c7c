#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <future>
#include <memory>

#include "fullwarp/link/error.hpp"
#include "fullwarp/link/tensor.hpp"

namespace fullwarp::link {

class PoolState;

/// Memory from a pool, aligned to 256 bytes. It may outlive the pool.
class Block {
 public:
  Block() = default;
  Block(Block&& other) noexcept;
  Block& operator=(Block&& other) noexcept;
  ~Block() { reset(); }

  [[nodiscard]] void* data() const { return data_; }
  [[nodiscard]] std::size_t size() const { return size_; }

  /// Work on another stream than the one that it was allocated on uses it too. Ordering that work after the
  /// allocation is up to the caller.
  void used_on(Stream stream) { is_on_one_stream_ = is_on_one_stream_ && stream == stream_; }
  /// Gives it back. Work that is already queued on its streams may still use it.
  void reset() noexcept;

 private:
  friend class PoolState;

  PoolState* pool_ = nullptr;
  void* data_ = nullptr;
  std::size_t size_ = 0;
  Stream stream_ = nullptr;
  std::uint32_t node_ = 0;
  bool is_on_one_stream_ = true;
};

struct PoolOptions {
  Device device{};
  /// Backed by real memory at once.
  std::size_t initial_bytes = 0;
  /// It grows on demand up to this. Zero for a pool that does not grow.
  std::size_t max_bytes = 0;
  /// For the CPU: memory that a GPU can copy to and from by itself.
  bool pinned = false;
};

struct PoolStatistics {
  std::size_t used_bytes = 0, peak_used_bytes = 0, reserved_bytes = 0, max_bytes = 0;
  /// Blocks in use, allocations so far, and requests in the queue.
  std::size_t blocks = 0, allocations = 0, waiting = 0;
};

/// An asynchronous allocation. Dropping it cancels nothing.
class Request {
 public:
  /// True if it was still waiting; its callback has then been called, with `Cancelled`.
  bool cancel();

 private:
  friend class PoolState;

  std::weak_ptr<PoolState> pool_;
  std::uint64_t id_ = 0;
};

struct FutureBlock {
  std::future<Block> block;
  Request request;
};

/// Allocates in constant time, in stream order, from any thread. docs/link.md has the rules.
class Pool {
 public:
  /// It gets a block, or else `TimedOut`, `Cancelled` or `OutOfMemory`. It must not throw.
  using Callback = std::function<void(Block, std::exception_ptr)>;

  /// Throws `OutOfMemory` if the initial size cannot be backed.
  explicit Pool(const PoolOptions& options);
  Pool(Pool&&) noexcept = default;
  Pool& operator=(Pool&&) = delete;
  /// Cancels the requests that wait.
  ~Pool();

  [[nodiscard]] Device device() const;

  /// Throws `OutOfMemory` if there is no room, or if others are waiting for it; and `Unsupported` if the
  /// stream is being captured into a graph.
  [[nodiscard]] Block allocate(std::size_t bytes, Stream stream = nullptr);
  /// The same, as a packed tensor that owns its block.
  [[nodiscard]] Tensor empty(DType type, const Extents& shape, Stream stream = nullptr);

  /// Waits its turn for room. `callback` is called exactly once: before this returns if there is room, or
  /// else on the pool's own thread.
  Request allocate_async(std::size_t bytes, Callback callback, Stream stream = nullptr, Timeout timeout = {});
  [[nodiscard]] FutureBlock allocate_future(std::size_t bytes, Stream stream = nullptr, Timeout timeout = {});

  [[nodiscard]] PoolStatistics statistics() const;
  /// Gives the free memory at the pool's end back to the system, and says how much. It waits for the GPU.
  std::size_t trim();

 private:
  std::shared_ptr<PoolState> state_;
};

}  // namespace fullwarp::link
