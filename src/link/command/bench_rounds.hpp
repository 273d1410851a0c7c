#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "link/command/bench.hpp"

namespace fullwarp::link {

/// Does all the operations of one round, and gives the time that counts.
using TimedRound = std::function<Seconds()>;

struct TimedBaseline {
  std::string name;
  TimedRound round;
};

/// Runs ours and each baseline in turns, and records the median round against each.
void time_against_baselines(const std::string& name, std::int64_t operations, const TimedRound& ours,
                            const std::vector<TimedBaseline>& baselines, const BenchPlan& plan,
                            Recorder& recorder);

template <class Operation>
[[nodiscard]] Seconds time_of(std::int64_t count, Operation operation) {
  const auto start = std::chrono::steady_clock::now();
  for (std::int64_t i = 0; i < count; ++i) operation();
  return std::chrono::steady_clock::now() - start;
}

/// Keeps the compiler from dropping the work that made a value.
inline void do_not_optimize(const void* address) { asm volatile("" : : "r"(address) : "memory"); }

void bench_pool_creation(const BenchPlan& plan, Recorder& recorder);
void bench_allocation(const BenchPlan& plan, Recorder& recorder);
void bench_packing(const BenchPlan& plan, Recorder& recorder);
void bench_serialization(const BenchPlan& plan, Recorder& recorder);
void bench_batching(const BenchPlan& plan, Recorder& recorder);
void bench_handoff(const BenchPlan& plan, std::size_t bytes, bool shared_writes, Recorder& recorder);

}  // namespace fullwarp::link
