#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <atomic>
#include <thread>

#include "fullwarp/core/error.hpp"
#include "jobs/agent/launch_sampler.hpp"
#include "jobs/agent/shared/steering_table.hpp"
#include "jobs/agent/stream_guard.hpp"
#include "jobs/made_up.hpp"
#include "jobs/plan/planner.hpp"

namespace fullwarp::jobs {
namespace {

using testing::ElementsAre;

constexpr SmGroupLayout kH100Groups{132, 8, 15};

// One round of each example job's launches, as an H100 profiled them.
using Round = std::vector<Slice>;
const Round kGaussianRound{launches_of(1, 8, 512, 1.6), launches_of(1, 1 << 20, 16, 632)};
const Round kDiffusionRound{launches_of(1, 512, 1024, 3.72), launches_of(1, 1, 1024, 1.8),
                            launches_of(1, 512, 1024, 3.72), launches_of(1, 512, 1024, 3.72),
                            launches_of(1, 512, 1024, 3.72)};
const Round kPullRound{launches_of(1, 4096, 256, 1550)};
const Round kSolverRound(3, launches_of(1, 256, 256, 2.3));

LaunchHistory after(const Round& round, int rounds, LaunchHistory history = {}) {
  for (int i = 0; i < rounds; ++i) {
    for (const Slice& launch : round) history.note(launch);
  }
  return history;
}

/// The multiprocessors that each launch of the round gets.
std::vector<int> sizes_of(const Round& round, const ShareRequest& own,
                          const std::vector<ShareRequest>& neighbours) {
  std::vector<int> sizes;
  for (const Slice& launch : round) {
    const std::optional<int> groups = choose_sm_groups(launch, share_to_leave(own, neighbours), kH100Groups);
    sizes.push_back(groups ? 8 * *groups : 132);
  }
  return sizes;
}

ShareRequest request_of(const Round& round, double time_left_s = 0) {
  return {false, after(round, 100).requested_share(), time_left_s};
}

TEST(Steering, LeavesANeighbourTheRoomThatItCanUse) {
  EXPECT_THAT(sizes_of(kPullRound, {}, {request_of(kSolverRound)}), ElementsAre(120));
  EXPECT_THAT(sizes_of(kPullRound, {}, {request_of(kSolverRound), request_of(kSolverRound)}),
              ElementsAre(112));
  EXPECT_THAT(sizes_of(kPullRound, {}, {request_of(kDiffusionRound)}), ElementsAre(96));
}

TEST(Steering, GivesWayByWhoWillEndLast) {
  EXPECT_THAT(sizes_of(kPullRound, {.time_left_s = 2}, {request_of(kDiffusionRound, 5)}), ElementsAre(88));
  EXPECT_THAT(sizes_of(kPullRound, {.time_left_s = 5}, {request_of(kDiffusionRound, 2)}), ElementsAre(120));
}

TEST(Steering, NarrowsAKernelThatHoldsTheDispatcherFurther) {
  EXPECT_THAT(sizes_of(kGaussianRound, {}, {request_of(kSolverRound)}), ElementsAre(132, 80));
}

TEST(Steering, MovesNothingThatNoOneWouldGainFrom) {
  EXPECT_THAT(sizes_of(kPullRound, {}, {}), ElementsAre(132));
  EXPECT_THAT(sizes_of(kPullRound, {}, {request_of(kGaussianRound), request_of(kPullRound)}),
              ElementsAre(132));
  EXPECT_THAT(sizes_of(kDiffusionRound, {}, {{.is_latency = true}}), testing::Each(132));
  // One wave may count on all its blocks running at once.
  EXPECT_THAT(sizes_of({launches_of(1, 264, 1024, 5000)}, {}, {{.is_latency = true}}), ElementsAre(132));
}

TEST(Steering, KeepsRoomForAnIdleLatencyJobAndNeverMovesIt) {
  EXPECT_THAT(sizes_of(kPullRound, {}, {{.is_latency = true}}), ElementsAre(96));
  EXPECT_THAT(sizes_of(kPullRound, {.is_latency = true}, {request_of(kDiffusionRound)}), ElementsAre(132));
}

TEST(Steering, FollowsAChangeOfPhaseWithinAFewLaunches) {
  EXPECT_GT(after(kSolverRound, 15, after(kPullRound, 1000)).requested_share(), 0);
  EXPECT_EQ(after(kPullRound, 2, after(kSolverRound, 10000)).requested_share(), 0);
  EXPECT_GT(after({launches_of(1, 4096, 256, 80)}, 1, after(kSolverRound, 100)).requested_share(), 0);
}

TEST(Steering, IsModelledAsItIsDone) {
  EXPECT_NEAR(requested_share_at(kDiffusion.rate), request_of(kDiffusionRound).requested_share, 0.01);
  EXPECT_EQ(requested_share_at(kGaussian.rate), 0);
}

RC_GTEST_PROP(Steering, AMovedKernelGetsWholeGroupsAndLeavesSomeFree, ()) {
  const int whole = *rc::gen::inRange(16, 200);
  const SmGroupLayout layout{whole, 8, *rc::gen::inRange(2, whole / 8 + 1)};
  const Slice launch = launches_of(1, *rc::gen::inRange(5000, 1 << 22), 256, *rc::gen::inRange(51, 100'000));
  const int groups = choose_sm_groups(launch, *rc::gen::inRange(1, 100) / 100.0, layout).value_or(0);
  RC_ASSERT(groups >= 1 && groups <= layout.groups && 8 * groups < whole);
}

TEST(SteeringTable, EntriesExpire) {
  constexpr std::int64_t kMillisecond = 1'000'000;
  SteeringTable runners(std::vector<KernelProfile>{{9, 0.5, 2}, {3, 0.25, 1}});
  SteeringTable agents(runners.address());
  EXPECT_EQ(find_kernel_profile(agents.profiles(), 9), &agents.profiles()[1]);
  EXPECT_EQ(find_kernel_profile(agents.profiles(), 4), nullptr);
  runners.assign_slot(0, false);
  runners.assign_slot(1, false);
  agents.post_request(1, 0.25, 0);
  const auto requested_shares = [&](std::int64_t now_ns) {
    std::vector<ShareRequest> requests;
    agents.read_neighbours(0, now_ns, requests);
    std::vector<double> all(requests.size());
    std::ranges::transform(requests, all.begin(), &ShareRequest::requested_share);
    return all;
  };
  EXPECT_THAT(requested_shares(50 * kMillisecond), ElementsAre(0.25));
  EXPECT_THAT(requested_shares(500 * kMillisecond), ElementsAre(0));
  EXPECT_THAT(requested_shares(1500 * kMillisecond), ElementsAre());
  runners.release_slot(1);
  EXPECT_THAT(requested_shares(0), ElementsAre());
}

TEST(SteeringTable, IsNotMistakenForALaterOne) {
  const std::string address = SteeringTable(std::vector<KernelProfile>()).address();
  EXPECT_THROW(SteeringTable{address}, Error);
  const SteeringTable later((std::vector<KernelProfile>()));
  EXPECT_THROW(SteeringTable{address}, Error);
}

TEST(StreamGuard, NoLaunchOverlapsAMoveOnItsStream) {
  agent::StreamGuard guard;
  std::atomic<int> launching = 0;
  std::atomic<int> moves = 0;
  std::atomic<int> overlaps = 0;
  const auto launch = [&](const void* stream) {
    for (int i = 0; i < 20'000; ++i) {
      const bool moved = guard.enter(stream, i % 2 == 0);
      ++launching;
      std::this_thread::yield();
      overlaps += moved && launching > 1 ? 1 : 0;
      moves += moved ? 1 : 0;
      --launching;
      guard.leave(stream, moved);
    }
  };
  std::thread other(launch, gpu::abi::kLegacyStream);
  launch(&guard);
  other.join();
  EXPECT_EQ(overlaps, 0);
  EXPECT_GT(moves, 0);
  guard.close(false);
  EXPECT_FALSE(guard.enter(&guard, true));
}

TEST(StreamGuard, CoversEveryCallThatIsNotKnownToQueueNothing) {
  for (const char* name : {"cuMemcpyAsync_ptsz", "cuMemsetD8_v2", "cuMemFreeAsync", "cuLaunchHostFunc",
                           "cuStreamWriteValue32_v2", "cuStreamBeginCapture_v2", "cuSomethingNew"})
    EXPECT_TRUE(agent::may_queue_work(name)) << name;
  for (const char* name : {"cuCtxGetCurrent", "cuEventQuery", "cuStreamSynchronize"})
    EXPECT_FALSE(agent::may_queue_work(name)) << name;
}

int timed_of(agent::LaunchSampler& sampler, const agent::LaunchedKernel& kernel, int launches,
             std::int64_t every_ns) {
  int timed = 0;
  for (int launch = 1; launch <= launches; ++launch)
    timed += sampler.times(&kernel, launch * every_ns) ? 1 : 0;
  return timed;
}

TEST(LaunchSampler, TimesFewDenseLaunchesAndAllOthers) {
  const agent::LaunchedKernel known{.number = 0};
  for (const auto& [kernel, every_ns, timed] :
       {std::tuple(known, 10'000, 1000), {known, 1'000'000, 100'000}, {{}, 10'000, 100'000}}) {
    agent::LaunchSampler sampler(agent::LaunchSampler::Purpose::totals);
    EXPECT_EQ(timed_of(sampler, kernel, 100'000, every_ns), timed);
  }
}

TEST(LaunchSampler, TimesOnlyFirstLaunchesForSteering) {
  agent::LaunchSampler sampler(agent::LaunchSampler::Purpose::first_launches);
  const agent::LaunchedKernel profiled{.cost = Slice()};
  EXPECT_EQ(timed_of(sampler, profiled, 1000, 1000), 0);
  EXPECT_EQ(timed_of(sampler, {}, 5, 1000), 5);
  EXPECT_EQ(timed_of(sampler, profiled, 1000, 1000), 63);
}

/// Two pipelines of gaussian and diffusion, in opposite orders.
PlanningProblem two_pipelines() {
  PlanningProblem problem = machine_of(1);
  for (const std::vector<DemandPhase>& phases :
       {std::vector{kGaussian, kDiffusion}, {kDiffusion, kGaussian}}) {
    Demand demand{phases, {kGaussian.seconds + kDiffusion.seconds}, 132};
    for (const DemandPhase& phase : phases)
      demand.mean.rate.add(phase.rate, phase.seconds / demand.mean.seconds);
    add_task(problem, std::make_shared<Demand>(demand));
  }
  return problem;
}

TEST(SteeredPlan, IsPickedOnlyWhereItGains) {
  PlanningProblem pipelines = two_pipelines();
  EXPECT_TRUE(make_plan(pipelines).is_steered);
  PlanningProblem twins = machine_of(1);
  for (int copy = 0; copy < 2; ++copy) add_task(twins, demand_of(kGaussian));
  EXPECT_FALSE(make_plan(twins).is_steered);
  pipelines.is_steered = false;
  EXPECT_FALSE(make_plan(pipelines).is_steered);
}

TEST(SteeredPlan, NeedsMps) {
  PlanningProblem problem = two_pipelines();
  problem.policy = Policy::kernel;
  problem.devices[0].has_mps = false;
  EXPECT_FALSE(make_plan(problem).is_steered);
}

TEST(SteeredPlan, StartsALatencyJobFirstAndLowersTheRest) {
  PlanningProblem problem = with_four_examples(machine_of(1));
  problem.slots = 2;
  problem.tasks[2].limits.latency = true;
  const JobPlan plan = make_plan(problem);
  EXPECT_TRUE(plan.is_steered);
  EXPECT_EQ(plan.tasks[2].start_s, 0);
  EXPECT_EQ(plan.tasks[2].limits, Limits{.latency = true});
  EXPECT_EQ(
      std::ranges::count_if(plan.tasks, [](const PlannedTask& step) { return step.limits.low_priority; }), 3);
}

}  // namespace
}  // namespace fullwarp::jobs
