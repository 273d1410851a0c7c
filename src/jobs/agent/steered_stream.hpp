#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <vector>

#include "jobs/agent/green_contexts.hpp"

namespace fullwarp::jobs::agent {

/// What the agent keeps for one of the job's streams. All throw `Unsupported`.
class SteeredStream {
 public:
  SteeredStream() = default;
  SteeredStream(const SteeredStream&) = delete;
  SteeredStream& operator=(const SteeredStream&) = delete;
  ~SteeredStream();

  /// Keeps the job from queueing far ahead, since a kernel's multiprocessors are chosen when it is launched.
  /// `seconds` is what the launch that comes next will take. Any thread may call it. False if the stream has
  /// stalled.
  [[nodiscard]] bool pace(void* stream, double seconds);

  /// Gives a stream on that many `groups` that waits for all that `stream` holds now. No other thread may
  /// call it before `join`.
  [[nodiscard]] void* fork(void* stream, GreenContexts& green_contexts, int groups);
  /// Makes `stream` wait for the stream that `fork` gave.
  void join(void* stream) const;

 private:
  struct PacingEvent {
    void* event;
    /// The work that was launched before it.
    double work_s;
  };

  void wait_for_oldest_event();

  void* forked_ = nullptr;
  std::map<int, GreenContexts::GreenStream> green_streams_;
  GreenContexts::GreenStream in_use_;

  std::mutex pacing_;
  std::deque<PacingEvent> pacing_events_;
  std::vector<void*> spare_events_;
  double work_s_ = 0;
  std::atomic<bool> has_stalled_ = false;
};

/// Whether work on the stream goes into a graph, and not to the device.
[[nodiscard]] bool is_capturing(void* stream);

}  // namespace fullwarp::jobs::agent
