#pragma once

#include <mutex>
#include <shared_mutex>

namespace fullwarp::jobs::agent {

/// CUPTI 13 can crash if a kind of activity is switched on or off while another thread queues work. This
/// keeps the two apart. A process has one.
class TracingGuard {
 public:
  using SwitchLock = std::unique_lock<std::shared_timed_mutex>;

  /// Around each call that may queue work, on its own thread. Calls may nest.
  void enter();
  void leave();

  /// Empty while a call is under way, since that may block until the asking thread goes on.
  [[nodiscard]] SwitchLock try_to_switch() { return {mutex_, std::try_to_lock}; }
  /// For the last switch, which cannot be put off. It waits only briefly.
  [[nodiscard]] SwitchLock wait_to_switch();

 private:
  std::shared_timed_mutex mutex_;
};

}  // namespace fullwarp::jobs::agent
