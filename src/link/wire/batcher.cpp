#include "fullwarp/link/batcher.hpp"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "base/arithmetic.hpp"
#include "link/deadline.hpp"
#include "link/fork.hpp"
#include "link/wire/framing.hpp"

namespace fullwarp::link {
namespace {

struct ItemHeader {
  std::uint32_t length;
  std::uint16_t type, zero;
};

std::size_t padded(std::size_t length) { return round_up<std::size_t>(length, 8); }

}  // namespace

class Batcher::State {
 public:
  State(Sink sink, const BatchLimits& limits, OnWait on_wait)
      : sink_(std::move(sink)), on_wait_(std::move(on_wait)), limits_(limits), frame_(kFrameHeaderBytes) {
    if (!sink_ || limits.count == 0) throw InvalidInput("a batcher needs a sink, and a count of at least 1");
    if (limits.delay) timer_ = std::thread([this] { run_timer(); });
  }

  void add(std::uint16_t type, Bytes message) {
    if (message.size() > UINT32_MAX) throw InvalidInput("a message in a batch cannot be over 4 GiB");
    const std::size_t size = sizeof(ItemHeader) + padded(message.size());
    const std::unique_lock lock = acquire_lock();
    if (is_closed_) throw InvalidInput("the batcher is closed");
    if (has_sink_failed_ || used_ + size > limits_.bytes) send();
    if (frame_.size() < used_ + size) frame_.resize(used_ + size);
    WriteCursor cursor(&frame_[used_]);
    cursor.write(ItemHeader{static_cast<std::uint32_t>(message.size()), type, 0});
    cursor.put(message);
    used_ += size;
    std::fill(cursor.position(), frame_.data() + used_, std::byte{0});
    if (++count_ == limits_.count || used_ >= limits_.bytes) {
      try {
        send();
      } catch (...) {
        // The caller may add it again.
        used_ -= size;
        --count_;
        has_sink_failed_ = count_ > 0;
        throw;
      }
    } else if (count_ == 1 && limits_.delay) {
      due_ = deadline_after(limits_.delay);
      if (timer_is_idle_) changed_.notify_one();
    }
  }

  void flush() {
    const std::unique_lock lock = acquire_lock();
    send();
  }

  enum class IfSinkFails : std::uint8_t { stay_open, drop_batch };

  void close(IfSinkFails on_failure) {
    const bool must_end = on_failure == IfSinkFails::drop_batch;
    std::unique_lock lock = must_end ? std::unique_lock(mutex_) : acquire_lock();
    try {
      send();
    } catch (...) {
      if (!must_end) throw;
    }
    is_closed_ = true;
    changed_.notify_one();
    std::thread timer = std::move(timer_);
    lock.unlock();
    if (timer.joinable()) timer.join();
    // The sink may hold a reference to the batcher, as a Python function does through its module.
    lock.lock();
    const Sink last = std::exchange(sink_, nullptr);
    count_ = 0;
    lock.unlock();
  }

  const ForkGuard fork_guard;

 private:
  /// A sink may block for long, so the wait for it must be one that `on_wait` can end.
  std::unique_lock<std::mutex> acquire_lock() {
    if (in_sink_ == std::this_thread::get_id())
      throw InvalidInput("a batcher's sink cannot call the batcher");
    std::unique_lock lock(mutex_, std::defer_lock);
    if (!on_wait_) lock.lock();
    // The sleeps grow to a millisecond, and `on_wait` then comes twenty times a second.
    for (int sleeps = 1; !lock && !lock.try_lock(); ++sleeps) {
      std::this_thread::sleep_for(std::chrono::microseconds(std::min(sleeps, 1000)));
      if (sleeps % 50 == 0) on_wait_();
    }
    return lock;
  }

  void send() {
    if (count_ == 0) return;
    const std::span<std::byte> frame(frame_.data(), used_);
    seal_frame(kBatchFrame, frame);
    has_sink_failed_ = true;
    due_ = Deadline::max();
    in_sink_ = std::this_thread::get_id();
    try {
      sink_(frame);
    } catch (...) {
      in_sink_ = std::thread::id();
      throw;
    }
    in_sink_ = std::thread::id();
    has_sink_failed_ = false;
    count_ = 0;
    used_ = kFrameHeaderBytes;
  }

  /// Deadlines only move later, so a batch that leaves early need not wake this thread.
  void run_timer() {
    std::unique_lock lock(mutex_);
    while (!is_closed_) {
      timer_is_idle_ = due_ == Deadline::max();
      if (timer_is_idle_) {
        changed_.wait(lock);
      } else if (const Deadline due = due_; Clock::now() < due) {
        changed_.wait_until(lock, due);
      } else {
        try {
          send();
        } catch (...) {  // NOLINT(bugprone-empty-catch): the next call offers the batch again, and throws.
        }
      }
    }
  }

  Sink sink_;
  OnWait on_wait_;
  std::atomic<std::thread::id> in_sink_;
  BatchLimits limits_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::byte> frame_;
  std::size_t used_ = kFrameHeaderBytes, count_ = 0;
  Deadline due_ = Deadline::max();
  bool has_sink_failed_ = false, is_closed_ = false, timer_is_idle_ = false;
  std::thread timer_;
};

Batcher::Batcher(Sink sink, const BatchLimits& limits, OnWait on_wait)
    : state_(std::make_unique<State>(std::move(sink), limits, std::move(on_wait))) {}
Batcher::Batcher(Batcher&&) noexcept = default;

// NOLINTNEXTLINE(bugprone-exception-escape): with `drop_batch`, `close` throws nothing.
Batcher::~Batcher() {
  // A forked child has no such thread to end, and must not send its parent's messages.
  if (state_ && !state_->fork_guard.is_same_process()) leak(state_);
  if (state_) state_->close(State::IfSinkFails::drop_batch);
}

void Batcher::add(std::uint16_t type, Bytes message) {
  state_->fork_guard.require_same_process("a batcher");
  state_->add(type, message);
}

void Batcher::flush() {
  state_->fork_guard.require_same_process("a batcher");
  state_->flush();
}

void Batcher::close() {
  if (state_->fork_guard.is_same_process()) state_->close(State::IfSinkFails::stay_open);
}

std::vector<Frame> unbatch(Bytes frame) {
  std::vector<Frame> messages;
  for (ReadCursor cursor(payload_of(frame, kBatchFrame, "a batch")); !cursor.rest().empty();) {
    const auto header = cursor.read<ItemHeader>();
    messages.push_back({header.type, cursor.take(padded(header.length)).first(header.length)});
  }
  return messages;
}

}  // namespace fullwarp::link
