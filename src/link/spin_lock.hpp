#pragma once

#include <atomic>
#include <chrono>
#include <thread>

namespace fullwarp::link {

/// A lock for sections of some tens of nanoseconds. It costs one atomic exchange, where a mutex costs two
/// and two calls. A thread that finds it held for longer sleeps.
class SpinLock {
 public:
  void lock() {
    constexpr int kSpins = 2000;
    for (int tries = 0; is_held_.exchange(true, std::memory_order_acquire);) {
      while (is_held_.load(std::memory_order_relaxed)) {
        if (++tries > kSpins) std::this_thread::sleep_for(std::chrono::microseconds(20));
      }
    }
  }

  void unlock() { is_held_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> is_held_ = false;
};

}  // namespace fullwarp::link
