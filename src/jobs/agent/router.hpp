#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "jobs/agent/launch_call.hpp"
#include "jobs/agent/steered_stream.hpp"
#include "jobs/agent/stream_guard.hpp"

namespace fullwarp::jobs::agent {

/// Moves launches to green contexts, in the order that they have on the job's own streams. Any thread may
/// call it.
class Router {
 public:
  /// What is asked for one launch.
  struct MoveRequest {
    /// What it will take, for pacing.
    double expected_s = 0;
    Slice cost{};
    double free_share = 0;
  };

  /// What the driver says of a kernel.
  struct KernelTraits {
    LaunchKind kind = LaunchKind::other;
    /// Its blocks outnumber those that the device holds at once, so it cannot count on their all running at
    /// once.
    bool queues_blocks = false;
  };

  /// `device` is the digits of the UUID that the steering table is for.
  explicit Router(std::string device) : device_(std::move(device)) {}

  [[nodiscard]] static KernelTraits inspect(const LaunchCall& launch);

  /// Gives the count of multiprocessors that the launch gets, if it is moved. `after` must follow on the same
  /// thread, even if this throws `Unsupported`.
  std::optional<int> before(const LaunchCall& launch, const std::optional<MoveRequest>& move);
  void after(int result);
  /// Around any other call that may queue work, such as a copy or a fill.
  void before_other_call();
  void after_other_call();

  /// The job is about to reset its device.
  void release();
  /// Returns once no launch is being moved; none will be again.
  void close(bool is_exiting) { guard_.close(is_exiting); }

 private:
  [[nodiscard]] SteeredStream* stream_for(const LaunchCall& launch, const void* identity);
  [[nodiscard]] bool is_primary(void* context);

  std::string device_;
  StreamGuard guard_;
  std::mutex mutex_;
  void* primary_ = nullptr;
  std::unique_ptr<GreenContexts> green_contexts_;
  std::map<const void*, SteeredStream> streams_;
};

}  // namespace fullwarp::jobs::agent
