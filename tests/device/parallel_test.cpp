#include "device/cpu/parallel.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>
#include <vector>

#include "support/expect.hpp"

namespace fullwarp::cpu {
namespace {

/// Each worker adds to its own slot with no lock, so two tasks on one worker at once would lose counts.
std::int64_t sum_of_indices(std::int64_t count, int threads) {
  std::vector<std::int64_t> sums(threads);
  parallel_for(count, threads, [&](std::int64_t index, int worker) { sums.at(worker) += index + 1; });
  std::int64_t total = 0;
  for (const std::int64_t sum : sums) total += sum;
  return total;
}

TEST(ParallelFor, RunsEachIndexOnceWhateverTheThreadCount) {
  for (int round = 0; round < 300; ++round)
    ASSERT_EQ(sum_of_indices(round, 1 + round % 5), round * (round + 1) / 2);
}

TEST(ParallelFor, SeveralCallersTakeTurns) {
  std::atomic<int> right = 0;
  {
    std::vector<std::jthread> callers(3);
    for (std::jthread& caller : callers) {
      caller = std::jthread([&] {
        for (int round = 0; round < 50; ++round) right += sum_of_indices(1000, 3) == 500500 ? 1 : 0;
      });
    }
  }
  EXPECT_EQ(right, 150);
}

TEST(ParallelFor, WorksInAForkedChild) {
  ASSERT_EQ(sum_of_indices(1000, 3), 500500);
  const pid_t child = ::fork();
  if (child == 0) ::_exit(sum_of_indices(1000, 3) == 500500 ? 0 : 1);
  int status = -1;
  ::waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace fullwarp::cpu
