#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "jobs/agent/launch.hpp"
#include "jobs/agent/stream_guard.hpp"
#include "jobs/agent/track.hpp"

namespace fullwarp::jobs::agent {

/// Moves launches to lanes, so that the job sees them on its own streams as before. Any thread may call it.
class Router {
 public:
  /// What is asked for one launch.
  struct Order {
    /// What it will take, for pacing.
    double expected_s = 0;
    Slice cost{};
    double room = 0;
  };

  /// What the driver says of a kernel.
  struct Fitness {
    LaunchKind kind = LaunchKind::other;
    /// Its blocks outnumber the device's places, so it cannot count on their all running at once.
    bool queues_blocks = false;
  };

  /// `device` is the digits of the UUID that the board is for.
  explicit Router(std::string device) : device_(std::move(device)) {}

  [[nodiscard]] static Fitness inspect(const Launch& launch);

  /// Gives the multiprocessors of the lane that it now goes to, if any. `after` must follow on the same
  /// thread, even if this throws `Unsupported`.
  std::optional<int> before(const Launch& launch, const std::optional<Order>& order);
  void after(int result);
  /// Around any other call that may queue work, such as a copy or a fill.
  void before_other_call();
  void after_other_call();

  /// The job is about to reset its device.
  void release();
  /// Returns once no launch is being moved; none will be again.
  void close(bool is_exiting) { guard_.close(is_exiting); }

 private:
  [[nodiscard]] Track* track_for(const Launch& launch, const void* identity);
  [[nodiscard]] bool is_primary(void* context);

  std::string device_;
  StreamGuard guard_;
  std::mutex mutex_;
  void* primary_ = nullptr;
  std::unique_ptr<Lanes> lanes_;
  std::map<const void*, Track> tracks_;
};

}  // namespace fullwarp::jobs::agent
