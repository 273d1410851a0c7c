#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <string>

#include "jobs/agent/launch_sampler.hpp"
#include "jobs/agent/steering_client.hpp"
#include "jobs/agent/tracing_guard.hpp"

namespace fullwarp::jobs::agent {

/// All that happens at a launch: it is counted or timed, and steered. Any thread may call it, and the calls
/// from CUPTI never throw.
class LaunchHook {
 public:
  /// `steering` is the value of `kSteeringVariable`. With `Purpose::totals`, timing is on when it starts.
  LaunchHook(const Library& cupti, LaunchSampler::Purpose purpose, const std::string& steering);

  void on_launch(abi::DriverCall id, const abi::ApiCall& call) noexcept;
  /// Any other call of the driver. All that may queue work must come here.
  void on_other_call(const abi::ApiCall& call) noexcept;
  [[nodiscard]] TracingGuard& tracing_guard() { return tracing_guard_; }
  void before_device_reset() noexcept;

  /// From the agent's thread, every few milliseconds. `builder` may be null.
  void update(TraceBuilder* builder);
  /// Whether a kernel has been timed since the last call.
  [[nodiscard]] bool has_timed() { return has_timed_.exchange(false); }
  /// `why` is given if the job goes on.
  void stop(TraceBuilder* builder, const std::optional<std::string>& why);

  /// Empty if the job is not steered.
  [[nodiscard]] std::optional<SteeringReport> report();

 private:
  void before(const LaunchCall& launch);
  void sample(LaunchedKernel* kernel, std::int64_t now_ns);
  void try_to_switch_timing(bool on);
  void stop_steering(const std::string& why);

  const Library* cupti_;
  const LaunchSampler::Purpose purpose_;
  std::optional<SteeringClient> steering_;
  std::optional<Router> router_;
  TracingGuard tracing_guard_;
  std::atomic<bool> has_timed_ = false;

  /// Guards the rest, and `steering_`'s state. It is never held while the driver may block.
  std::mutex mutex_;
  KernelTable table_{{}};
  LaunchSampler sampler_;
  bool is_timing_, is_stopped_ = false;
  /// A switch had to be put off, so a pause could lose launches that must be timed.
  bool may_pause_ = true;
  std::int64_t counted_since_ns_, timed_launches_ = 0;
  std::optional<std::string> why_not_steered_;
};

}  // namespace fullwarp::jobs::agent
