#include "jobs/agent/sampler.hpp"

namespace fullwarp::jobs::agent {
namespace {

// Below one launch in 200 µs, timing them all costs about 1%.
constexpr std::int64_t kDenseLaunchNs = 200'000;
constexpr std::int64_t kLaunchesPerSample = 500;
constexpr std::int64_t kPauseNs = 700'000'000;
// Turning timing off and on again costs as much as timing so many launches.
constexpr std::int64_t kLaunchesPerSwitch = 64;

}  // namespace

std::int64_t Sampler::least_launches() const { return aim_ == Aim::totals ? 16 : 3; }

bool Sampler::times(const SeenKernel* kernel, std::int64_t now_ns) {
  if (aim_ == Aim::totals) return times_for_totals(kernel == nullptr || !kernel->number, now_ns);
  if (kernel != nullptr && !kernel->cost) left_ = kLaunchesPerSwitch;
  if (left_ == 0) return false;
  --left_;
  return true;
}

bool Sampler::times_for_totals(bool must, std::int64_t now_ns) {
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
