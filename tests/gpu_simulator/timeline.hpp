#pragma once

#include <memory>
#include <queue>
#include <random>
#include <utility>

#include "gpu_simulator/kernel.hpp"

namespace fullwarp::simulator {

/// Who is to blame for a fault.
struct Site {
  std::uint32_t block = 0;
  int warp = 0;
  const Instruction* instruction = nullptr;
};

/// Work that takes effect some time after its instruction. `effect` is empty once it has.
struct Operation {
  Site site;
  std::function<void()> effect;
};
using OperationHandle = std::shared_ptr<Operation>;

/// The clock of one launch, which ticks once for each turn of a warp, and the work that is still to happen.
class Timeline {
 public:
  explicit Timeline(std::uint64_t seed) : random_(seed) {}

  std::uint64_t random_below(std::uint64_t limit) { return random_() % limit; }

  /// The effect happens after a random time, from none to very long.
  OperationHandle start(std::function<void()> effect);
  /// For work that a wait_group covers. Half of it happens only when that wait forces it.
  OperationHandle start_awaited(std::function<void()> effect);
  void schedule(const OperationHandle& operation);
  /// Makes it happen now, unless it has.
  void complete(Operation& operation);

  void tick();
  /// For when all warps wait. False if nothing is left to happen.
  bool skip_to_next_operation();
  /// Something changed that another warp may be waiting for.
  void note_progress() { ticks_without_progress = 0; }

  Site site;
  std::uint64_t ticks_without_progress = 0;
  /// Delays are in proportion to the number of warps that take turns.
  std::uint64_t warps = 1;

 private:
  struct Entry {
    std::uint64_t due;
    OperationHandle operation;
    bool operator<(const Entry& other) const { return due > other.due; }
  };

  std::mt19937_64 random_;
  std::uint64_t now_ = 0;
  std::priority_queue<Entry> queue_;
};

/// What commit_group and wait_group act on.
struct CommitGroups {
  void commit() { committed.push_back(std::exchange(open, {})); }
  void wait(Timeline& timeline, std::size_t still_pending);

  std::vector<OperationHandle> open;
  std::vector<std::vector<OperationHandle>> committed;
};

}  // namespace fullwarp::simulator
