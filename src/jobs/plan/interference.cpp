#include "jobs/plan/interference.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/units.hpp"
#include "jobs/agent/shared/launch_cost.hpp"

namespace fullwarp::jobs {
namespace {

constexpr int kIterations = 10;
// Under MPS the server holds the context, and a client only joins it.
constexpr double kMpsSetupSpeed = 2;
// Even beside a job that never leaves the GPU, a neighbour slips in between its kernels.
constexpr double kMostBlocked = 0.96;
constexpr double kLeastRoom = 1 - kMostCapWithRoom;
// A launch's wait for a dispatcher that is half busy.
constexpr double kDispatchWaitSeconds = 1.2e-6;
// What a copy that the host waits for takes longer while anyone else's work runs, on any partition.
constexpr double kCopyDelaySeconds = 6e-6;
// How much of a capped job's contention a low priority takes off the others, and how much of the others' time
// it then waits.
constexpr double kLowPriorityRelief = 0.3;
constexpr double kLowPriorityWait = 0.5;
// Without MPS: the longest time slice, and the change from one process to the next and back.
constexpr double kTimeSliceSeconds = 2.1e-3;
constexpr double kSwitchSeconds = 0.28e-3;

/// What jobs hold, each as a share of all time.
struct Contention {
  /// Multiprocessors in use; without MPS, the whole device.
  double compute = 0;
  /// With a kernel that leaves no room; and the same, weighted by how long such a kernel lasts.
  double blocking = 0, blocking_length = 0;
  /// Multiprocessors filled by capped jobs, and the same weighted likewise.
  double covered = 0, covered_length = 0;
  /// These are common to all partitions.
  double dispatch = 0, dispatch_queue = 0, copy_queue = 0;
  double busy = 0;
  /// The parts of `busy`, `dispatch` and `covered` that are at normal priority, and at low.
  double busy_at_normal_priority = 0, yielding_dispatch = 0, yielding_covered = 0;

  void add(const Contention& other, double weight) {
    compute += weight * other.compute;
    blocking += weight * other.blocking;
    blocking_length += weight * other.blocking_length;
    covered += weight * other.covered;
    covered_length += weight * other.covered_length;
    dispatch += weight * other.dispatch;
    dispatch_queue += weight * other.dispatch_queue;
    copy_queue += weight * other.copy_queue;
    yielding_dispatch += weight * other.yielding_dispatch;
    yielding_covered += weight * other.yielding_covered;
    busy += weight * other.busy;
    busy_at_normal_priority += weight * other.busy_at_normal_priority;
  }
};

/// A job's time for one second of its work, and what it holds during that time.
struct SharedRun {
  double seconds = 1;
  Contention held{};
};

/// Waits that come one for each of `times`, but never to more than the others' share of all time allows.
double waiting(double times, double each_s, double own_s, double others_share) {
  const double share = std::min(others_share, kMostBlocked);
  return std::min(times * each_s, own_s * share / (1 - share));
}

/// One class of a job's kernels, on what room the others leave.
struct SlowedKernels {
  double seconds = 0;
  /// The share of the place that they use while they run.
  double sm_share = 0;
  bool fills_its_room = false;
};

SlowedKernels slow_down(double elastic_s, double work_s, const ColocatedJob& job, const Contention& others) {
  if (elastic_s <= 0 || work_s <= 0) return {elastic_s};
  const double need = work_s / elastic_s / job.size;
  // Capped jobs divide what there is between them, and one without a cap gets what they leave.
  const double left = job.cap < 1 ? 1 : std::max(kLeastRoom, 1 - others.covered);
  const double sm_share = std::min({need, job.cap, left});
  const double room = sm_share / std::max(1.0, sm_share + others.compute);
  return {elastic_s * std::max(1.0, need / room), sm_share, need > job.cap};
}

double bulk_copy_s(const Slice& rate) { return std::max(0.0, rate.copy_s - rate.copies * kFixedPartSeconds); }

/// A host that queues many kernels ahead, with time to spare, does not notice some of their delay.
double hidden_delay(const Slice& rate, double delay_s) {
  constexpr double kLaunchSeconds = 3e-6;
  constexpr double kLaunchesPerWait = 8;
  constexpr double kHiddenShare = 0.8;
  if (rate.launches < kLaunchesPerWait * rate.copies) return 0;
  return std::min(delay_s, std::max(0.0, 1 - rate.busy_s - rate.launches * kLaunchSeconds)) * kHiddenShare;
}

SharedRun run_under_mps(const ColocatedJob& job, const Contention& others) {
  const Slice& rate = job.phase->rate;
  const double elastic_s = rate.wide_s + rate.narrow_s;
  const SlowedKernels wide = slow_down(rate.wide_s, rate.wide_work_s, job, others);
  const SlowedKernels narrow = slow_down(rate.narrow_s, rate.narrow_work_s, job, others);
  const SlowedKernels wide_alone = slow_down(rate.wide_s, rate.wide_work_s, job, {});
  const SlowedKernels narrow_alone = slow_down(rate.narrow_s, rate.narrow_work_s, job, {});
  const double alone_s = 1 - elastic_s + wide_alone.seconds + narrow_alone.seconds;

  // Capped jobs leave no room either, once their caps add up to the whole.
  const double crowded = std::clamp((others.covered - (1 - kLeastRoom)) / kLeastRoom, 0.0, 1.0);
  const double wait_s =
      others.blocking_length + (crowded > 0 ? crowded * others.covered_length / others.covered : 0);
  const double dispatching = std::min(others.dispatch, 0.985);
  // These are four views of one queue, so the worst counts, and not their sum.
  const double delay_s = std::max({
      1 - elastic_s + wide.seconds + narrow.seconds - alone_s,
      waiting(rate.launches, 0.8 * wait_s, alone_s, others.blocking + crowded),
      waiting(rate.launches, kDispatchWaitSeconds * dispatching / (1 - dispatching), alone_s, dispatching),
      rate.dispatch_s * others.dispatch_queue - (alone_s - 1),
  });
  const double copy_s = bulk_copy_s(rate);
  const double kernels_s = alone_s - 1 + elastic_s;
  const double giving_way_s =
      job.low_priority ? kLowPriorityWait * kernels_s * std::min(1.0, others.busy_at_normal_priority) : 0;
  const double extra_s =
      alone_s - 1 + delay_s + giving_way_s + rate.copies * kCopyDelaySeconds * std::min(1.0, others.busy);
  SharedRun run{.seconds = 1 + extra_s - hidden_delay(rate, extra_s) + copy_s * others.copy_queue};

  Contention& held = run.held;
  held.compute = wide.seconds * wide.sm_share + narrow.seconds * narrow.sm_share;
  held.busy = rate.busy_s + wide.seconds + narrow.seconds - elastic_s;
  held.busy_at_normal_priority = job.low_priority ? 0 : held.busy;
  held.dispatch = rate.dispatch_s;
  held.dispatch_queue = rate.dispatch_s * (1 + others.dispatch_queue);
  held.copy_queue = copy_s * (1 + others.copy_queue);
  const double length_s = elastic_s > 0 ? rate.square_s2 / elastic_s * kernels_s / elastic_s : 0;
  if (job.cap < 1) {
    held.covered = job.cap * (wide.seconds + (narrow.fills_its_room ? narrow.seconds : 0));
  } else {
    // A kernel far longer than the others' holds the queue even while they slow it.
    const double others_length_s = others.blocking > 0 ? others.blocking_length / others.blocking : 0;
    const double dominance = length_s > 0 ? length_s / (length_s + others_length_s) : 0;
    held.blocking = std::lerp(wide_alone.seconds, wide.seconds, dominance * dominance) +
                    (narrow.fills_its_room ? narrow_alone.seconds : 0);
  }
  // Without a cap, a low priority often helps the others not at all, so it is given no credit.
  if (job.low_priority && job.cap < 1) {
    held.yielding_dispatch = held.dispatch;
    held.yielding_covered = held.covered;
  }
  held.covered_length = held.covered * length_s;
  held.blocking_length = held.blocking * (length_s + 2 * kFixedPartSeconds);
  return run;
}

SharedRun run_time_sliced(const ColocatedJob& job, const Contention& others) {
  const Slice& rate = job.phase->rate;
  const double alone_s = 1 - rate.wide_s - rate.narrow_s +
                         slow_down(rate.wide_s, rate.wide_work_s, job, {}).seconds +
                         slow_down(rate.narrow_s, rate.narrow_work_s, job, {}).seconds;
  // A process keeps the device through the short gaps between its kernels, and gives it up when it waits.
  const double holds_s = std::min(alone_s, alone_s - 1 + rate.kernel_s + rate.launches * kFixedPartSeconds);
  const double slices =
      rate.launches > 0 ? std::max(std::min(rate.copies, rate.launches), holds_s / kTimeSliceSeconds) : 0;
  const double wait_s = others.blocking_length + kSwitchSeconds * std::min(1.0, 4 * others.blocking);
  const double delay_s = std::max(holds_s * others.compute * (1 + kSwitchSeconds / kTimeSliceSeconds),
                                  waiting(slices, wait_s, alone_s, others.blocking));
  const double copy_s = bulk_copy_s(rate);
  return {alone_s + delay_s + copy_s * others.copy_queue,
          {.compute = holds_s * (1 + others.compute),
           .blocking = holds_s,
           .blocking_length = slices > 0 ? holds_s * holds_s / slices : 0,
           .copy_queue = copy_s * (1 + others.copy_queue)}};
}

Contention contention_for(const ColocatedJob& job, const Contention& in_partition,
                          const Contention& on_device) {
  Contention others = in_partition;
  others.dispatch = on_device.dispatch;
  others.dispatch_queue = on_device.dispatch_queue;
  others.copy_queue = on_device.copy_queue;
  others.busy = on_device.busy;
  if (!job.low_priority) {
    others.dispatch -= kLowPriorityRelief * others.yielding_dispatch;
    others.covered -= kLowPriorityRelief * others.yielding_covered;
  }
  return others;
}

}  // namespace

double host_weight(std::size_t host_bytes, double cores) {
  return cores * std::min(1.0, static_cast<double>(host_bytes) / kGiB);
}

double host_slowdown(double weight, double others, double cores) {
  constexpr double kOnAFullHost = 0.8;
  return 1 + kOnAFullHost * std::min(1.0, weight) * std::min(1.0, others / cores);
}

// Each job's speed depends on what the others hold, which depends on their speeds: this iterates to the
// fixed point, as approximate mean value analysis does.
void estimate_speeds(std::span<ColocatedJob> jobs, bool under_mps) {
  const auto setups = static_cast<double>(
      std::ranges::count_if(jobs, [](const ColocatedJob& t) { return t.phase->is_setup; }));
  int partitions = 1;
  const double setup_speed = (under_mps ? kMpsSetupSpeed : 1) / std::max(1.0, setups);
  for (ColocatedJob& job : jobs) {
    partitions = std::max(partitions, job.partition + 1);
    job.speed = job.phase->is_setup ? setup_speed : 1;
  }
  std::vector<Contention> by_job(jobs.size());
  std::vector<Contention> by_partition(static_cast<std::size_t>(partitions));
  Contention on_device;

  for (int iteration = 0; iteration < (jobs.size() > 1 ? kIterations : 1); ++iteration) {
    for (std::size_t i = 0; i < jobs.size(); ++i) {
      ColocatedJob& job = jobs[i];
      if (job.phase->rate.busy_s <= 0) continue;
      Contention& nearby = by_partition[static_cast<std::size_t>(under_mps ? job.partition : 0)];
      nearby.add(by_job[i], -1);
      on_device.add(by_job[i], -1);
      const Contention others = contention_for(job, nearby, on_device);
      const SharedRun run = under_mps ? run_under_mps(job, others) : run_time_sliced(job, others);
      // Half steps, since whole ones swing between one job winning and the other.
      const double step = iteration == 0 ? 1 : 0.5;
      job.speed += step * (1 / run.seconds - job.speed);
      by_job[i].add(Contention(by_job[i]), -step);
      by_job[i].add(run.held, step / run.seconds);
      nearby.add(by_job[i], 1);
      on_device.add(by_job[i], 1);
    }
  }
}

}  // namespace fullwarp::jobs
