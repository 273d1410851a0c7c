#include "jobs/agent/launch_sampler.hpp"

namespace fullwarp::jobs::agent {
namespace {

// Below one launch in 200 µs, timing them all costs about 1%.
constexpr std::int64_t kDenseLaunchNs = 200'000;
constexpr std::int64_t kLaunchesPerSample = 500;
constexpr std::int64_t kPauseNs = 700'000'000;
// Turning timing off and on again costs as much as timing so many launches.
constexpr std::int64_t kLaunchesPerSwitch = 64;

}  // namespace

std::int64_t LaunchSampler::least_launches() const { return purpose_ == Purpose::totals ? 16 : 3; }

bool LaunchSampler::times(const LaunchedKernel* kernel, std::int64_t now_ns) {
  if (purpose_ == Purpose::totals) return times_for_totals(kernel == nullptr || !kernel->number, now_ns);
  if (kernel != nullptr && !kernel->cost) left_ = kLaunchesPerSwitch;
  if (left_ == 0) return false;
  --left_;
  return true;
}

bool LaunchSampler::times_for_totals(bool must, std::int64_t now_ns) {
  if (left_ == 0) {
    if (!must && now_ns < pause_end_ns_) return false;
    left_ = kLaunchesPerSample;
    since_ns_ = now_ns;
  }
  if (--left_ == 0)
    pause_end_ns_ = now_ns - since_ns_ < kLaunchesPerSample * kDenseLaunchNs ? now_ns + kPauseNs : 0;
  return true;
}

}  // namespace fullwarp::jobs::agent
