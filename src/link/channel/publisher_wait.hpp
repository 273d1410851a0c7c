#pragma once

#include <cstddef>
#include <mutex>

#include "link/channel/channel_state.hpp"
#include "link/channel/stall.hpp"

namespace fullwarp::link {

/// One call's deadline, which all its waits share.
struct CallDeadline {
  explicit CallDeadline(Timeout timeout) : time(deadline_after(timeout)), is_given(timeout.has_value()) {}

  Deadline time;
  /// The caller has said how long to wait, so a stall does not end the wait sooner.
  bool is_given;
};

struct PublisherWait {
  Awaited awaited;
  CallDeadline deadline;
  /// Of readers or of bytes, for the error message.
  std::size_t count = 0;
};

[[noreturn]] void refuse_closed(const ChannelState& channel);
[[noreturn]] void refuse_timed_out(ChannelState& channel, const PublisherWait& wait);
/// Throws once the same stall has lasted for its limit.
void check_for_stall(ChannelState& channel, const PublisherWait& wait, StallTimer& timer);

/// Calls `try_once` under the channel's mutex until it returns true. Throws at the deadline, and after a
/// stall.
template <class TryOnce>
void wait_until(ChannelState& channel, const PublisherWait& wait, TryOnce try_once) {
  channel.fork_guard.require_same_process("a publisher");
  const auto is_done = [&] {
    const std::scoped_lock lock(channel.mutex);
    if (channel.gpu_error) std::rethrow_exception(channel.gpu_error);
    if (channel.is_closed) refuse_closed(channel);
    // The first try does without the readers' releases, which are in their CPU caches and slow to fetch.
    channel.leases.notice_stops();
    if (try_once(Effort::fast_path)) return true;
    channel.leases.collect();
    return try_once(Effort::full);
  };
  StallTimer timer;
  const auto on_pause = [&] {
    if (channel.on_wait) channel.on_wait();
    if (!wait.deadline.is_given) check_for_stall(channel, wait, timer);
  };
  if (!channel.control.signals().to_publisher.wait(wait.deadline.time, is_done, on_pause))
    refuse_timed_out(channel, wait);
}

}  // namespace fullwarp::link
