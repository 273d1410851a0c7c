#include "jobs/agent/launch_hook.hpp"

#include <utility>

#include "base/failure.hpp"
#include "base/units.hpp"

namespace fullwarp::jobs::agent {

LaunchHook::LaunchHook(const Library& cupti, Sampler::Aim aim, const std::string& seat)
    : cupti_(&cupti),
      aim_(aim),
      sampler_(aim),
      is_timing_(aim == Sampler::Aim::totals),
      counted_since_ns_(monotonic_ns()) {
  if (seat.empty()) return;
  const std::optional<Failure> failure = attempt([&] {
    const Steering& steering = steering_.emplace(seat);
    table_ = KernelTable(steering.book());
    router_.emplace(steering.device());
  });
  if (failure) why_not_steered_ = failure->reason;
  is_stopped_ = failure && aim == Sampler::Aim::first_launches;
  update(nullptr);
}

void LaunchHook::on_launch(abi::DriverCall id, const abi::ApiCall& call) noexcept {
  try {
    if (call.has_returned == 0) {
      before(Launch(id, call));
    } else if (router_) {
      router_->after(*call.result);
    }
  } catch (const std::exception& error) {
    give_up_steering(error.what());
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

void LaunchHook::before(const Launch& launch) {
  std::unique_lock lock(mutex_);
  if (is_stopped_) {
    lock.unlock();
    tracing_guard_.enter();
    // Another thread's last move may still be under way.
    if (router_) router_->before(launch, std::nullopt);
    return;
  }
  const std::int64_t now_ns = monotonic_ns();
  SeenKernel* kernel = table_.find(launch);
  sample(kernel, now_ns);
  tracing_guard_.enter();
  if (!steering_ || !router_) return;

  std::optional<Router::Order> order;
  if (!why_not_steered_) {
    if (kernel != nullptr && !kernel->kind) {
      lock.unlock();
      const Router::Fitness fitness = Router::inspect(launch);
      lock.lock();
      kernel->kind = fitness.kind;
      kernel->queues_blocks = fitness.queues_blocks;
    }
    order = steering_->decide(launch, kernel, now_ns);
    if (kernel != nullptr) ++kernel->launches;
  }
  lock.unlock();
  const std::optional<int> lane = router_->before(launch, order);
  if (!lane || kernel == nullptr) return;
  lock.lock();
  ++kernel->moved[*lane];
}

// Timing is switched inside a launch call, so that no launch is lost between.
void LaunchHook::sample(SeenKernel* kernel, std::int64_t now_ns) {
  const bool should_time = sampler_.times(kernel, now_ns) || !may_pause_;
  if (should_time != is_timing_) try_to_switch_timing(should_time);
  if (is_timing_) {
    ++timed_launches_;
    has_timed_.store(true, std::memory_order_relaxed);
  } else if (kernel != nullptr && aim_ == Sampler::Aim::totals) {
    ++kernel->untimed;
  }
}

void LaunchHook::try_to_switch_timing(bool on) {
  if (const TracingGuard::Permit permit = tracing_guard_.try_to_switch()) {
    cupti_->call(on ? "cuptiActivityEnable" : "cuptiActivityDisable", abi::Activity::kernel);
    is_timing_ = on;
  } else if (aim_ == Sampler::Aim::totals) {
    may_pause_ = false;
  }
}

void LaunchHook::give_up_steering(const std::string& why) {
  const std::scoped_lock lock(mutex_);
  if (!why_not_steered_) why_not_steered_ = why;
}

void LaunchHook::update(Tally* tally) {
  const std::scoped_lock lock(mutex_);
  const std::int64_t now_ns = monotonic_ns();
  // Even once it is steered no more, a latency job keeps its room.
  if (steering_) steering_->say_alive(now_ns);
  if (tally == nullptr) return;
  table_.learn_from(*tally, sampler_.least_launches());
  for (SeenKernel& kernel : table_.all()) {
    if (kernel.untimed > 0 && kernel.number)
      tally->add_untimed(*kernel.number, std::exchange(kernel.untimed, 0), counted_since_ns_, now_ns);
  }
  counted_since_ns_ = now_ns;
}

void LaunchHook::stop(Tally* tally, const std::optional<std::string>& why) {
  {
    const std::scoped_lock lock(mutex_);
    is_stopped_ = true;
  }
  if (router_) router_->close(!why);
  update(tally);
  if (!steering_) return;
  if (why) {
    give_up_steering(*why);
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
