#include "jobs/agent/launch_hook.hpp"

#include <utility>

#include "base/failure.hpp"
#include "base/units.hpp"

namespace fullwarp::jobs::agent {

LaunchHook::LaunchHook(const Library& cupti, LaunchSampler::Purpose purpose, const std::string& steering)
    : cupti_(&cupti),
      purpose_(purpose),
      sampler_(purpose),
      is_timing_(purpose == LaunchSampler::Purpose::totals),
      counted_since_ns_(monotonic_ns()) {
  if (steering.empty()) return;
  const std::optional<Failure> failure = attempt([&] {
    const SteeringClient& client = steering_.emplace(steering);
    table_ = KernelTable(client.profiles());
    router_.emplace(client.device());
  });
  if (failure) why_not_steered_ = failure->reason;
  is_stopped_ = failure && purpose == LaunchSampler::Purpose::first_launches;
  update(nullptr);
}

void LaunchHook::on_launch(abi::DriverCall id, const abi::ApiCall& call) noexcept {
  try {
    if (call.has_returned == 0) {
      before(LaunchCall(id, call));
    } else if (router_) {
      router_->after(*call.result);
    }
  } catch (const std::exception& error) {
    stop_steering(error.what());
  }
  if (call.has_returned != 0) tracing_guard_.leave();
}

void LaunchHook::on_other_call(const abi::ApiCall& call) noexcept {
  if (call.has_returned == 0) {
    if (router_) router_->before_other_call();
    tracing_guard_.enter();
  } else {
    tracing_guard_.leave();
    if (router_) router_->after_other_call();
  }
}

void LaunchHook::before_device_reset() noexcept {
  if (router_) router_->release();
}

void LaunchHook::before(const LaunchCall& launch) {
  std::unique_lock lock(mutex_);
  if (is_stopped_) {
    lock.unlock();
    tracing_guard_.enter();
    // Another thread's last move may still be under way.
    if (router_) router_->before(launch, std::nullopt);
    return;
  }
  const std::int64_t now_ns = monotonic_ns();
  LaunchedKernel* kernel = table_.find(launch);
  sample(kernel, now_ns);
  tracing_guard_.enter();
  if (!steering_ || !router_) return;

  std::optional<Router::MoveRequest> move;
  if (!why_not_steered_) {
    if (kernel != nullptr && !kernel->kind) {
      lock.unlock();
      const Router::KernelTraits traits = Router::inspect(launch);
      lock.lock();
      kernel->kind = traits.kind;
      kernel->queues_blocks = traits.queues_blocks;
    }
    move = steering_->decide(launch, kernel, now_ns);
    if (kernel != nullptr) ++kernel->launches;
  }
  lock.unlock();
  const std::optional<int> multiprocessors = router_->before(launch, move);
  if (!multiprocessors || kernel == nullptr) return;
  lock.lock();
  ++kernel->moved[*multiprocessors];
}

// Timing is switched inside a launch call, so that no launch is lost between.
void LaunchHook::sample(LaunchedKernel* kernel, std::int64_t now_ns) {
  const bool should_time = sampler_.times(kernel, now_ns) || !may_pause_;
  if (should_time != is_timing_) try_to_switch_timing(should_time);
  if (is_timing_) {
    ++timed_launches_;
    has_timed_.store(true, std::memory_order_relaxed);
  } else if (kernel != nullptr && purpose_ == LaunchSampler::Purpose::totals) {
    ++kernel->untimed;
  }
}

void LaunchHook::try_to_switch_timing(bool on) {
  if (const TracingGuard::SwitchLock switch_lock = tracing_guard_.try_to_switch()) {
    on ? cupti_->call("cuptiActivityEnable", abi::Activity::kernel)
       : cupti_->call("cuptiActivityDisable", abi::Activity::kernel);
    is_timing_ = on;
  } else if (purpose_ == LaunchSampler::Purpose::totals) {
    may_pause_ = false;
  }
}

void LaunchHook::stop_steering(const std::string& why) {
  const std::scoped_lock lock(mutex_);
  if (!why_not_steered_) why_not_steered_ = why;
}

void LaunchHook::update(TraceBuilder* builder) {
  const std::scoped_lock lock(mutex_);
  const std::int64_t now_ns = monotonic_ns();
  // Even once it is steered no more, a latency job keeps its multiprocessors reserved.
  if (steering_) steering_->mark_alive(now_ns);
  if (builder == nullptr) return;
  table_.learn_from(*builder, sampler_.least_launches());
  for (LaunchedKernel& kernel : table_.all()) {
    if (kernel.untimed > 0 && kernel.number)
      builder->add_untimed(*kernel.number, std::exchange(kernel.untimed, 0), counted_since_ns_, now_ns);
  }
  counted_since_ns_ = now_ns;
}

void LaunchHook::stop(TraceBuilder* builder, const std::optional<std::string>& why) {
  {
    const std::scoped_lock lock(mutex_);
    is_stopped_ = true;
  }
  if (router_) router_->close(!why);
  update(builder);
  if (!steering_) return;
  if (why) {
    stop_steering(*why);
  } else {
    steering_->leave();
  }
}

std::optional<SteeringReport> LaunchHook::report() {
  const std::scoped_lock lock(mutex_);
  if (!steering_ && !why_not_steered_) return std::nullopt;
  SteeringReport report{.timed_launches = timed_launches_, .why_not = why_not_steered_};
  if (!report.why_not && table_.is_full())
    report.why_not = "it has too many kernels and shapes, and the later ones are not moved";
  if (steering_) steering_->report(table_, report);
  return report;
}

}  // namespace fullwarp::jobs::agent
