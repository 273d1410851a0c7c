#include "jobs/agent/shared/decision.hpp"

#include <algorithm>
#include <cmath>

#include "jobs/agent/shared/launch_cost.hpp"

namespace fullwarp::jobs {
namespace {

// What the host spends between two short kernels.
constexpr double kGapSeconds = 5e-6;
// A job wants room after some 25 short launches, and goes on wanting it through a rare long one.
constexpr double kLeastCreditSeconds = -250e-6;
constexpr double kMostCreditSeconds = 2e-3;

constexpr double kRoomForLatency = 0.28;
// The most that a job gives up: when it will end last, when no one clearly will, and when a neighbour will.
constexpr double kRoomWhenCritical = 0.12;
constexpr double kRoomAmongEquals = 0.28;
constexpr double kRoomWithSlack = 0.5;
constexpr double kClearlyLonger = 1.2;

double most_room(const Claim& own, double their_chain_s) {
  if (own.chain_s <= 0 || their_chain_s <= 0) return kRoomAmongEquals;
  if (their_chain_s > kClearlyLonger * own.chain_s) return kRoomWithSlack;
  return own.chain_s > kClearlyLonger * their_chain_s ? kRoomWhenCritical : kRoomAmongEquals;
}

}  // namespace

void Habit::note(const Slice& launch) {
  if (launch.wide_s > 0 && launch.kernel_s >= kLongKernelSeconds) {
    credit_s_ = std::max(kLeastCreditSeconds, credit_s_ - launch.kernel_s);
    return;
  }
  constexpr double kKept = 0.99;
  credit_s_ =
      std::min(kMostCreditSeconds, credit_s_ + std::min(launch.kernel_s, kLongKernelSeconds) + kGapSeconds);
  used_s_ = kKept * used_s_ + launch.sm_s;
  spent_s_ = kKept * spent_s_ + launch.kernel_s + kGapSeconds;
}

double appetite_at(const Slice& rate) {
  if (rate.launches <= 0) return 0;
  const double elastic_s = rate.wide_s + rate.narrow_s;
  const bool is_long_and_wide =
      rate.wide_s > rate.narrow_s && rate.square_s2 >= kLongKernelSeconds * elastic_s;
  return is_long_and_wide ? 0 : rate.sm_s / (rate.kernel_s + rate.launches * kGapSeconds);
}

double room_to_leave(const Claim& own, std::span<const Claim> neighbours) {
  if (own.is_latency) return 0;
  double wanted = 0;
  double their_chain_s = 0;
  bool has_latency_job = false;
  for (const Claim& neighbour : neighbours) {
    has_latency_job = has_latency_job || neighbour.is_latency;
    if (neighbour.is_latency || neighbour.appetite <= 0) continue;
    wanted += neighbour.appetite;
    their_chain_s = std::max(their_chain_s, neighbour.chain_s);
  }
  // A request comes without warning, so a latency job's room is kept even while it is idle.
  return std::max(has_latency_job ? kRoomForLatency : 0, std::min(wanted, most_room(own, their_chain_s)));
}

std::optional<int> choose_lane(const Slice& cost, double room, const LaneLayout& layout) {
  if (room <= 0 || cost.movable_s <= 0 || layout.groups < 2) return std::nullopt;
  // A kernel that waits for the dispatcher holds everyone up there, and loses little on fewer
  // multiprocessors.
  const double share = std::max(1 - kRoomWithSlack, std::min(1 - room, cost.wide_work_s / cost.wide_s));
  const int widest = std::min(layout.groups, (layout.multiprocessors - 1) / layout.per_group);
  return std::clamp(static_cast<int>(std::lround(share * layout.multiprocessors / layout.per_group)), 1,
                    widest);
}

}  // namespace fullwarp::jobs
