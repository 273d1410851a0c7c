#include "share/made_up.hpp"
#include "share/run/seating.hpp"
#include "support/expect.hpp"

namespace fullwarp::share {
namespace {

Device card_of(int number, std::size_t memory_bytes) {
  const std::string uuid = "GPU-" + std::to_string(number);
  return {.name = uuid,
          .model = "H100",
          .uuid = uuid,
          .card_uuid = uuid,
          .card = number,
          .multiprocessors = 132,
          .memory_bytes = memory_bytes};
}

/// A small GPU and a large one, with a cache that starts empty.
struct OneJobOnTwoCards : testing::Test {
  Workload workload_of(const Job& job) { return {{{job}}, topology, cache, std::nullopt}; }

  Topology topology = make_topology({card_of(0, 5 * kGiB), card_of(1, 10 * kGiB)}, std::nullopt, {}, kGiB);
  ProfileCache cache{ProfileCache::kInMemory, [](std::string_view warning) { FAIL() << warning; }};
};

TEST_F(OneJobOnTwoCards, ItsNeighboursAreToldTheTimeThatItHasLeft) {
  const Workload workload = workload_of(shell_job("train"));
  Recorder recorder;
  Reporter reporter(recorder, {});
  Seating seating(workload, cache, reporter);
  const std::string seat = seating.seat(0, 0, {});
  Problem problem = machine_of(1);
  add_task(problem, std::make_shared<Demand>(make_demand({}, 10, 132))).running = Running{0, 0.75};
  seating.tell_time_left(std::vector<std::size_t>{0}, problem);
  EXPECT_DOUBLE_EQ(Board(seat.substr(seat.rfind(';') + 1)).claim_at(0, 0).chain_s, 2.5);
}

TEST_F(OneJobOnTwoCards, WhatItTookOutweighsItsPromiseIfAnyCardHoldsThat) {
  Job job = shell_job("train");
  job.memory_bytes = kGiB;
  Workload workload = workload_of(job);
  workload.expect_memory(0, 8 * kGiB);
  EXPECT_EQ(workload.memory_bytes(0), 8 * kGiB);
  workload.expect_memory(0, 11 * kGiB);
  EXPECT_EQ(workload.memory_bytes(0), kGiB);
}

}  // namespace
}  // namespace fullwarp::share
