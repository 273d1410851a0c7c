#include "fullwarp/link/pool.hpp"

#include <new>
#include <utility>

#include "fullwarp/link/pool_resource.hpp"
#include "link/pool/block_owner.hpp"
#include "link/pool/pool_state.hpp"
#include "tensor/layout.hpp"

namespace fullwarp::link {

Block::Block(Block&& other) noexcept { *this = std::move(other); }

Block& Block::operator=(Block&& other) noexcept {
  if (this == &other) return *this;
  reset();
  pool_ = std::exchange(other.pool_, nullptr);
  data_ = std::exchange(other.data_, nullptr);
  size_ = std::exchange(other.size_, 0);
  stream_ = other.stream_;
  node_ = other.node_;
  is_on_one_stream_ = other.is_on_one_stream_;
  return *this;
}

void Block::reset() noexcept {
  if (pool_ == nullptr) return;
  std::exchange(pool_, nullptr)->free(*this);
  data_ = nullptr;
  size_ = 0;
}

bool Request::cancel() {
  const std::shared_ptr<PoolState> pool = pool_.lock();
  return pool && pool->cancel(id_);
}

Pool::Pool(const PoolOptions& options) : state_(PoolState::make(options, /*is_shareable=*/false)) {}

Pool::~Pool() {
  if (state_) state_->shut_down();
}

Device Pool::device() const { return state_->device(); }
Block Pool::allocate(std::size_t bytes, Stream stream) { return state_->allocate(bytes, stream); }
PoolStatistics Pool::statistics() const { return state_->statistics(); }
std::size_t Pool::trim() { return state_->trim(); }

Tensor Pool::empty(DType type, const Extents& shape, Stream stream) {
  return tensor_in(allocate(packed_bytes(type, shape), stream), type, device(), shape, stream);
}

Request Pool::allocate_async(std::size_t bytes, Callback callback, Stream stream, Timeout timeout) {
  if (!callback) throw InvalidInput("allocate_async needs a callback");
  return state_->enqueue(bytes, std::move(callback), stream, timeout);
}

FutureBlock Pool::allocate_future(std::size_t bytes, Stream stream, Timeout timeout) {
  const auto promise = std::make_shared<std::promise<Block>>();
  const auto fulfil = [promise](Block block, const std::exception_ptr& error) {
    error ? promise->set_exception(error) : promise->set_value(std::move(block));
  };
  return {promise->get_future(), allocate_async(bytes, fulfil, stream, timeout)};
}

void* PoolResource::do_allocate(std::size_t bytes, std::size_t alignment) {
  const std::size_t slack = alignment > Arena::kUnit ? alignment : 0;
  Block block;
  try {
    // If the sum overflows, `bytes` alone is too much.
    block = pool_.allocate(std::max(bytes, bytes + slack), stream_);
  } catch (const OutOfMemory&) {
    throw std::bad_alloc();
  }
  void* aligned = block.data();
  std::size_t room = block.size();
  std::align(alignment, bytes, aligned, room);
  const std::scoped_lock lock(mutex_);
  blocks_.emplace(aligned, std::move(block));
  return aligned;
}

void PoolResource::do_deallocate(void* memory, std::size_t /*bytes*/, std::size_t /*alignment*/) {
  const std::scoped_lock lock(mutex_);
  blocks_.erase(memory);
}

}  // namespace fullwarp::link
