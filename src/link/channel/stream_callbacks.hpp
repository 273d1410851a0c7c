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
class StreamCallbacks {
 public:
  /// An action gets the GPU's error, if there was one. It must not throw.
  using Action = std::function<void(std::exception_ptr)>;

  explicit StreamCallbacks(int device);
  StreamCallbacks(const StreamCallbacks&) = delete;
  StreamCallbacks& operator=(const StreamCallbacks&) = delete;
  /// Waits for the actions that are left. An action may destroy this object.
  ~StreamCallbacks();

  /// Runs the action at once if nothing is left to wait for, or else on this object's thread.
  void run(std::span<const Stream> streams, Action action);

 private:
  struct CallbackQueue;

  std::shared_ptr<CallbackQueue> queue_;
  std::thread thread_;
};

}  // namespace fullwarp::link
