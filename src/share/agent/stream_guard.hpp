#pragma once

#include <condition_variable>
#include <mutex>
#include <vector>

namespace fullwarp::share::agent {

/// Two threads may launch on one stream at once, and their kernels must still not overlap. A move is three
/// steps, so it happens only while no other launch on that stream is under way, and those that come wait.
class StreamGuard {
 public:
  /// Every launch enters and leaves. `stream` is the same for two threads only if their stream is.
  /// It says whether the launch may be moved.
  bool enter(const void* stream, bool wants_to_move);
  void leave(const void* stream, bool was_let_move);
  /// Lets no launch move again, and waits for those that are moving; but not for long in a process that
  /// `is_exiting`.
  void close(bool is_exiting);

 private:
  struct Entrant {
    const void* stream;
    bool moves;

    friend bool operator==(const Entrant&, const Entrant&) = default;
  };

  std::mutex mutex_;
  std::condition_variable move_ended_;
  std::vector<Entrant> inside_;
  bool is_closed_ = false;
};

}  // namespace fullwarp::share::agent
