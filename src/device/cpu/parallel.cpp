#include "device/cpu/parallel.hpp"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <deque>
#include <mutex>
#include <thread>

namespace fullwarp::cpu {
namespace {

// Waking a sleeping thread takes about as long as a small attention call, so one that has just
// finished stays awake this long for the next.
constexpr std::chrono::microseconds kSpinTime{200};
constexpr std::size_t kCacheLine = 64;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

void wait_while_equal(const std::atomic<int>& value, int old) {
  const auto sleep_at = std::chrono::steady_clock::now() + kSpinTime;
  while (value.load(std::memory_order_acquire) == old) {
    if (std::chrono::steady_clock::now() > sleep_at) value.wait(old, std::memory_order_acquire);
    relax();
  }
}

class ThreadPool {
 public:
  void run(std::int64_t count, int threads, const std::function<void(std::int64_t, int)>& task) {
    const std::scoped_lock lock(mutex_);
    const auto wanted = static_cast<std::size_t>(threads - 1);
    while (helpers_.size() < wanted) start_helper();

    task_ = &task;
    count_ = count;
    next_.store(0, std::memory_order_relaxed);
    for (std::size_t i = 0; i < wanted; ++i) helpers_[i].set(kCalled);
    work(0);
    for (std::size_t i = 0; i < wanted; ++i) {
      // A helper that has not woken yet is not waited for.
      int state = kCalled;
      if (!helpers_[i].state.compare_exchange_strong(state, kIdle))
        wait_while_equal(helpers_[i].state, kWorking);
    }
  }

 private:
  static constexpr int kIdle = 0;
  static constexpr int kCalled = 1;
  static constexpr int kWorking = 2;

  struct alignas(kCacheLine) Helper {
    std::atomic<int> state{kIdle};

    void set(int value) {
      state.store(value);
      state.notify_all();
    }
  };

  void start_helper() {
    Helper& helper = helpers_.emplace_back();
    try {
      std::thread([this, &helper, worker = static_cast<int>(helpers_.size())] {
        serve(helper, worker);
      }).detach();
    } catch (...) {
      helpers_.pop_back();
      throw;
    }
  }

  [[noreturn]] void serve(Helper& helper, int worker) {
    while (true) {
      wait_while_equal(helper.state, kIdle);
      int state = kCalled;
      if (!helper.state.compare_exchange_strong(state, kWorking)) continue;
      work(worker);
      helper.set(kIdle);
    }
  }

  void work(int worker) {
    for (std::int64_t index = next_++; index < count_; index = next_++) (*task_)(index, worker);
  }

  alignas(kCacheLine) std::atomic<std::int64_t> next_{0};
  alignas(kCacheLine) std::int64_t count_ = 0;
  const std::function<void(std::int64_t, int)>* task_ = nullptr;
  std::mutex mutex_;
  std::deque<Helper> helpers_;
};

/// Never destroyed, since its threads outlive static destructors. A forked child has none of those
/// threads, so it gets a new pool.
ThreadPool& pool() {
  static ThreadPool* current = [] {
    ::pthread_atfork(nullptr, nullptr, [] { current = new ThreadPool; });
    return new ThreadPool;
  }();
  return *current;
}

}  // namespace

void parallel_for(std::int64_t count, int threads, const std::function<void(std::int64_t, int)>& task) {
  const auto useful = static_cast<int>(std::min({count, std::int64_t{threads}, std::int64_t{kMaxThreads}}));
  if (useful > 1) {
    pool().run(count, useful, task);
    return;
  }
  for (std::int64_t index = 0; index < count; ++index) task(index, 0);
}

}  // namespace fullwarp::cpu
