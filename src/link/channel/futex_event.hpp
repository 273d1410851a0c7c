#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>

#include "link/deadline.hpp"

namespace fullwarp::link {

/// Wakes sleepers in other processes. It costs a system call only if one is asleep, and a process that dies
/// at any point leaves it usable.
class FutexEvent {
 public:
  /// Call it after a sequentially consistent store of what is waited for.
  void notify() {
    if ((word_.load() & kHasSleepers) != 0) wake();
  }

  /// Spins briefly, and then sleeps, until `is_ready`. False at the deadline. It calls `on_pause` each
  /// `kPause`, to check for what is not notified.
  template <class IsReady, class OnPause>
  [[nodiscard]] bool wait(Deadline deadline, IsReady is_ready, OnPause on_pause) {
    if (is_ready()) return true;
    const Deadline start = Clock::now();
    for (const Deadline end = std::min(deadline, start + kSpin); Clock::now() < end;) {
      // Reading the clock takes longer than a check.
      for (int check = 0; check < kChecksInRow; ++check) {
        if (is_ready()) return true;
      }
    }
    for (Deadline pause = start + kPause;;) {
      const Deadline now = Clock::now();
      if (now >= pause || now >= deadline) {
        on_pause();
        pause = now + kPause;
      }
      if (now >= deadline) return is_ready();
      const std::uint32_t seen = word_.fetch_or(kHasSleepers) | kHasSleepers;
      if (is_ready()) return true;
      sleep(seen, std::min(deadline, pause) - now);
      if (is_ready()) return true;
    }
  }

 private:
  static constexpr std::uint32_t kHasSleepers = 1;
  static constexpr int kChecksInRow = 16;
  /// Long enough for a peer in Python to respond. A peer on the same core is delayed by as much.
  static constexpr std::chrono::microseconds kSpin{50};
  static constexpr std::chrono::milliseconds kPause{50};

  void wake();
  void sleep(std::uint32_t seen, std::chrono::nanoseconds time);

  /// The bits above the lowest count notifications, so that none is missed between a check and the sleep.
  alignas(128) std::atomic<std::uint32_t> word_;
};

}  // namespace fullwarp::link
