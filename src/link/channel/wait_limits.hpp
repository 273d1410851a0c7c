#pragma once

#include <chrono>
#include <cstddef>

namespace fullwarp::link {

/// How long a call with no timeout waits once nothing that we can see would end its wait.
struct WaitLimits {
  /// For memory whose holder is waiting itself: in a process with no other thread that could release it;
  /// in one with other threads; and in one whose other threads have been seen to hold some.
  std::chrono::milliseconds single_thread = std::chrono::seconds(2);
  std::chrono::milliseconds other_threads = std::chrono::minutes(1);
  std::chrono::milliseconds worker_threads = std::chrono::minutes(10);
  /// For a new reader, after the last one died, or left.
  std::chrono::milliseconds after_death = std::chrono::seconds(10);
  std::chrono::milliseconds after_leaving = std::chrono::minutes(1);
  /// For a peer that has never come. It may be loading a large model.
  std::chrono::milliseconds first_peer = std::chrono::minutes(10);
};

/// Tests shorten them.
inline WaitLimits wait_limits;

[[nodiscard]] std::size_t count_process_threads();

/// The threads that could hold a tensor. Python counts its own, since a framework's idle threads hold none.
inline std::size_t (*count_threads)() = count_process_threads;

/// For what the calling thread holds. `has_local_peer` if one other thread is the channel's other end.
[[nodiscard]] inline std::chrono::milliseconds holder_limit(std::size_t threads, bool has_local_peer) {
  return threads > (has_local_peer ? 2U : 1U) ? wait_limits.other_threads : wait_limits.single_thread;
}

}  // namespace fullwarp::link
