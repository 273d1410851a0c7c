#pragma once

#include <chrono>
#include <functional>

#include "fullwarp/core/device.hpp"

namespace fullwarp::gpu {

struct GateFlags;

/// Holds a stream shut while the host queues work, so that the work then runs with no wait for launches.
class StreamGate {
 public:
  /// After `limit` the gate opens by itself: work that synchronises inside would otherwise deadlock.
  explicit StreamGate(std::chrono::nanoseconds limit);
  StreamGate(const StreamGate&) = delete;
  StreamGate& operator=(const StreamGate&) = delete;
  ~StreamGate();

  /// Runs `enqueue` behind the gate, opens it, and waits for the stream. False if the limit opened it first.
  [[nodiscard]] bool run_behind(Stream stream, const std::function<void()>& enqueue);

 private:
  std::chrono::nanoseconds limit_;
  GateFlags* flags_ = nullptr;
};

}  // namespace fullwarp::gpu
