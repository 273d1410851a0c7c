#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <span>
#include <thread>

#include "fullwarp/core/device.hpp"

namespace fullwarp::link {

/// Runs actions in order, each once the work that was on its streams has ended. All the waiting is on the
/// host, so no GPU ever waits for a process that may die.
class AfterStreams {
 public:
  /// It gets the GPU's error, if there was one. It must not throw.
  using Action = std::function<void(std::exception_ptr)>;

  explicit AfterStreams(int device);
  AfterStreams(const AfterStreams&) = delete;
  AfterStreams& operator=(const AfterStreams&) = delete;
  /// Waits for the actions that are left. An action may destroy it.
  ~AfterStreams();

  /// At once if nothing is left to wait for; or else on a thread of its own.
  void run(std::span<const Stream> streams, Action action);

 private:
  struct Queue;

  std::shared_ptr<Queue> queue_;
  std::thread thread_;
};

}  // namespace fullwarp::link
