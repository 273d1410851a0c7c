#include "jobs/agent/tracing_guard.hpp"

#include <chrono>

namespace fullwarp::jobs::agent {
namespace {

thread_local int calls_under_way = 0;

}  // namespace

void TracingGuard::enter() {
  if (calls_under_way++ == 0) mutex_.lock_shared();
}

void TracingGuard::leave() {
  // The call that loaded the agent returns without having been seen to begin.
  if (calls_under_way == 0) return;
  if (--calls_under_way == 0) mutex_.unlock_shared();
}

TracingGuard::SwitchLock TracingGuard::wait_to_switch() { return {mutex_, std::chrono::milliseconds(500)}; }

}  // namespace fullwarp::jobs::agent
