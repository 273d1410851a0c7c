#pragma once

#include <condition_variable>
#include <mutex>
#include <string_view>
#include <vector>

namespace fullwarp::jobs::agent {

/// Two threads may put work on one stream at once, and that work must still not overlap. A move is three
/// steps, so it happens only while no other such call is under way, and those that come wait for its end.
class StreamGuard {
 public:
  /// Every call that may queue work enters and leaves. `stream` is the same for two threads only if their
  /// stream is; the legacy stream stands for one that is not known. It says whether the launch may be moved.
  bool enter(const void* stream, bool wants_to_move);
  void leave(const void* stream, bool may_move);
  /// Lets no launch move again, and waits for those that are moving; but not for long in a process that
  /// `is_exiting`.
  void close(bool is_exiting);

 private:
  struct ActiveCall {
    const void* stream;
    bool moves;

    friend bool operator==(const ActiveCall&, const ActiveCall&) = default;
  };

  std::mutex mutex_;
  std::condition_variable move_ended_;
  std::vector<ActiveCall> active_calls_;
  bool is_closed_ = false;
};

/// False only for a function of the driver that is known to put no work on a stream, so that one which a
/// later driver adds is guarded too.
[[nodiscard]] bool may_queue_work(std::string_view function);

}  // namespace fullwarp::jobs::agent
