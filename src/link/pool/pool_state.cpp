#include "link/pool/pool_state.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/units.hpp"
#include "device/gpu/device.hpp"

namespace fullwarp::link {

std::shared_ptr<PoolState> PoolState::make(PoolOptions options, bool is_shareable, std::size_t capacity) {
  if (options.max_bytes == 0) options.max_bytes = options.initial_bytes;
  if (options.max_bytes == 0) throw InvalidInput("a pool needs an initial size or a largest one");
  if (options.initial_bytes > options.max_bytes)
    throw InvalidInput("a pool's initial size cannot be over its largest");
  if (options.pinned && options.device.is_cuda()) throw InvalidInput("pinned memory is on the CPU");
  // No process has more addresses.
  if (options.max_bytes > std::size_t{1} << 46)
    throw OutOfMemory(fmt::format("a pool cannot be {}", format_bytes(options.max_bytes)));
  PoolOptions addresses = options;
  addresses.max_bytes = std::max(options.max_bytes, capacity);
  std::unique_ptr<Backing> backing = make_backing(addresses, is_shareable);
  return {new PoolState(options.device, Heap(options, std::move(backing), make_stream_order(options))),
          release_owner};
}

std::shared_ptr<PoolState> PoolState::make_private(Device gpu) {
  return make({.device = gpu, .max_bytes = gpu::properties(gpu.index).memory_bytes}, /*is_shareable=*/false);
}

void PoolState::release_owner(PoolState* state) {
  // A forked child has neither its thread nor the GPU's context.
  if (!state->fork_guard_.is_same_process()) return;
  std::unique_lock lock(state->mutex_);
  state->is_unowned_ = true;
  if (state->heap_.statistics().blocks > 0) return;
  lock.unlock();
  delete state;
}

Block PoolState::block_at(Arena::Node node, std::size_t bytes, Stream stream) {
  Block block;
  block.pool_ = this;
  block.data_ = heap_.address_of(node);
  block.size_ = bytes;
  block.stream_ = stream;
  block.node_ = node;
  return block;
}

Block PoolState::allocate(std::size_t bytes, Stream stream) {
  fork_guard_.require_same_process("a pool");
  const std::scoped_lock lock(mutex_);
  if (!waiters_.empty())
    throw OutOfMemory(fmt::format("the pool is full, and {} requests are waiting for room", waiters_.size()));
  const Arena::Node node = heap_.take(bytes, stream);
  if (node == Arena::kNone) throw OutOfMemory(heap_.why_no_room(bytes));
  return block_at(node, bytes, stream);
}

std::optional<Block> PoolState::try_locked(std::size_t bytes, Stream stream) {
  if (const Arena::Node node = heap_.take(bytes, stream); node != Arena::kNone)
    return block_at(node, bytes, stream);
  if (bytes > heap_.statistics().max_bytes || heap_.statistics().blocks == 0)
    throw OutOfMemory(heap_.why_no_room(bytes));
  return std::nullopt;
}

std::optional<Block> PoolState::try_allocate(std::size_t bytes, Stream stream, Effort effort) {
  const std::scoped_lock lock(mutex_);
  if (effort == Effort::full) return try_locked(bytes, stream);
  const Arena::Node node = heap_.take(bytes, stream, effort);
  return node == Arena::kNone ? std::nullopt : std::optional(block_at(node, bytes, stream));
}

void PoolState::free(Block& block) noexcept {
  if (!fork_guard_.is_same_process()) return;
  std::unique_lock lock(mutex_);
  heap_.give(block.node_, block.stream_, block.is_on_one_stream_);
  if (!waiters_.empty()) changed_.notify_one();
  if (!is_unowned_ || heap_.statistics().blocks > 0) return;
  lock.unlock();
  delete this;
}

bool PoolState::try_complete(Waiter& waiter) {
  try {
    std::optional<Block> block = try_locked(waiter.bytes, waiter.stream);
    if (!block) return false;
    waiter.block = std::move(*block);
  } catch (const Error&) {
    waiter.error = std::current_exception();
  }
  return true;
}

Request PoolState::enqueue(std::size_t bytes, Pool::Callback callback, Stream stream, Timeout timeout) {
  fork_guard_.require_same_process("a pool");
  Waiter waiter{0, bytes, stream, deadline_after(timeout), std::move(callback)};
  Request request;
  std::unique_lock lock(mutex_);
  if (is_shut_down_) waiter.error = std::make_exception_ptr(Cancelled("the pool was closed"));
  // A request that can never fit must not hold up the queue.
  if (is_shut_down_ || ((waiters_.empty() || bytes > heap_.statistics().max_bytes) && try_complete(waiter))) {
    lock.unlock();
    waiter.callback(std::move(waiter.block), waiter.error);
    return request;
  }
  if (!thread_.joinable()) thread_ = std::thread([self = shared_from_this()] { self->serve_waiters(); });
  request.pool_ = weak_from_this();
  request.id_ = waiter.id = ++last_id_;
  waiters_.push_back(std::move(waiter));
  changed_.notify_one();
  return request;
}

void PoolState::serve_waiters() {
  std::unique_lock lock(mutex_);
  while (!is_shut_down_) {
    std::list<Waiter> done;
    while (!waiters_.empty() && try_complete(waiters_.front()))
      done.splice(done.end(), waiters_, waiters_.begin());
    Deadline soonest = Deadline::max();
    const Deadline now = Clock::now();
    for (auto next = waiters_.begin(); next != waiters_.end();) {
      const auto waiter = next++;
      soonest = std::min(soonest, waiter->deadline);
      if (waiter->deadline > now) continue;
      waiter->error = std::make_exception_ptr(
          TimedOut(fmt::format("the pool had no room for {} in time", format_bytes(waiter->bytes))));
      done.splice(done.end(), waiters_, waiter);
    }
    if (done.empty()) {
      soonest == Deadline::max() ? changed_.wait(lock)
                                 : static_cast<void>(changed_.wait_until(lock, soonest));
      continue;
    }
    lock.unlock();
    for (; !done.empty(); done.pop_front())
      done.front().callback(std::move(done.front().block), done.front().error);
    lock.lock();
  }
}

bool PoolState::cancel(std::uint64_t id) {
  if (!fork_guard_.is_same_process()) return false;
  std::list<Waiter> cancelled;
  {
    const std::scoped_lock lock(mutex_);
    const auto waiter = std::ranges::find(waiters_, id, &Waiter::id);
    if (waiter == waiters_.end()) return false;
    cancelled.splice(cancelled.end(), waiters_, waiter);
    // The next in line may be smaller.
    changed_.notify_one();
  }
  cancelled.front().callback({}, std::make_exception_ptr(Cancelled("the allocation was cancelled")));
  return true;
}

void PoolState::shut_down() {
  if (!fork_guard_.is_same_process()) return;
  std::list<Waiter> cancelled;
  {
    const std::scoped_lock lock(mutex_);
    is_shut_down_ = true;
    cancelled.swap(waiters_);
    changed_.notify_one();
  }
  if (thread_.joinable()) thread_.get_id() == std::this_thread::get_id() ? thread_.detach() : thread_.join();
  for (const Waiter& waiter : cancelled)
    waiter.callback({}, std::make_exception_ptr(Cancelled("the pool was closed")));
}

PoolStatistics PoolState::statistics() const {
  fork_guard_.require_same_process("a pool");
  const std::scoped_lock lock(mutex_);
  PoolStatistics statistics = heap_.statistics();
  statistics.waiting = waiters_.size();
  return statistics;
}

std::size_t PoolState::trim() {
  fork_guard_.require_same_process("a pool");
  const std::scoped_lock lock(mutex_);
  return heap_.trim();
}

void PoolState::raise_limit(std::size_t bytes) {
  const std::scoped_lock lock(mutex_);
  heap_.raise_limit(bytes);
}

std::optional<PoolState::SharedChunk> PoolState::share_chunk(std::size_t index) const {
  const std::scoped_lock lock(mutex_);
  if (index >= heap_.chunk_sizes().size()) return std::nullopt;
  return SharedChunk{heap_.chunk_sizes()[index], heap_.backing().share(index)};
}

}  // namespace fullwarp::link
