// Runs the resident blocks' warps in a random order, a few instructions at a time.
#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "gpu_simulator/global_memory.hpp"
#include "gpu_simulator/machine.hpp"

namespace fullwarp::simulator {
namespace {

constexpr std::uint64_t kLongestTurn = 512;
constexpr std::uint64_t kTurnsPerStall = 24;
/// In rounds, in which each warp gets one turn on average.
constexpr std::uint64_t kRoundsUntilIdle = 4;
constexpr std::uint64_t kRoundsUntilDeadlock = 4000;

/// Register files take megabytes, so later warps reuse them.
std::vector<std::vector<Words>>& spare_registers() {
  static std::vector<std::vector<Words>> spare;
  return spare;
}

std::string describe_line(const Instruction& instruction) {
  constexpr std::size_t kLongest = 120;
  return fmt::format("PTX line {}: {}", instruction.line, instruction.text.substr(0, kLongest));
}

/// Joins paths that have met, and picks the earliest that can run, which lets it catch up with the others.
void choose_path(Warp& warp) {
  std::vector<Path>& paths = warp.other_paths;
  if (warp.path.lanes != 0) paths.push_back(warp.path);
  warp.path = *std::ranges::min_element(paths, {},
                                        [](const Path& path) { return std::pair(path.waiting, path.next); });
  const auto has_met = [&](const Path& path) { return path.next == warp.path.next; };
  for (const Path& path : paths) warp.path.lanes |= has_met(path) ? path.lanes : 0;
  std::erase_if(paths, has_met);
}

void step(Warp& warp, const Instruction& instruction) {
  warp.timeline.site.instruction = &instruction;
  warp.active = warp.path.lanes & (instruction.guard ? warp.predicate(*instruction.guard) : kAllLanes);
  if (instruction.members && warp.active != 0) {
    const LaneMask missing =
        warp.words(*instruction.members)[warp.first_lane()] & warp.live & ~warp.path.lanes;
    if (missing != 0) {
      warp.wait_for("the lanes", missing);
      return;
    }
  }
  ++warp.path.next;
  if (warp.active != 0) instruction.run(warp);
}

class Scheduler {
 public:
  Scheduler(const Kernel& kernel, const Launch& launch)
      : kernel_(kernel), launch_(launch), timeline_(launch.seed), parameters_(kernel.parameter_bytes) {
    for (std::size_t i = 0; i < kernel.parameters.size(); ++i)
      std::memcpy(&parameters_[kernel.parameters[i].offset], launch.arguments[i], kernel.parameters[i].bytes);
  }

  void run() {
    try {
      start_blocks();
      while (!warps_.empty() && timeline_.ticks_without_progress < kRoundsUntilDeadlock * timeline_.warps)
        take_turn();
      while (warps_.empty() && timeline_.skip_to_next_operation()) {
      }
    } catch (const Fault& fault) {
      const Site& site = timeline_.site;
      throw Fault(fmt::format("{}\n  block {}, warp {}, {}", fault.what(), site.block, site.warp,
                              describe_line(*site.instruction)));
    }
    if (!warps_.empty()) throw Fault(describe_deadlock());
  }

 private:
  void start_blocks() {
    while (std::ssize(blocks_) < launch_.resident_blocks && started_ < launch_.blocks) {
      Block& block = blocks_.emplace_back(Block{
          .index = started_++,
          .parameters = parameters_,
          .shared = SharedMemory(kernel_.dynamic_shared_start + launch_.shared_bytes, launch_.threads)});
      for (; block.live_warps * kLanes < launch_.threads; ++block.live_warps)
        start_warp(block, block.live_warps);
    }
    timeline_.warps = std::max<std::uint64_t>(timeline_.warps, warps_.size());
  }

  void start_warp(Block& block, int index) {
    Warp& warp = block.warps.emplace_back(
        Warp{.block = block, .timeline = timeline_, .index = index, .constants = kernel_.constants.data()});
    warp.live = warp.path.lanes = kAllLanes >> std::max(0, warp.thread(kLanes) - launch_.threads);
    warp.local.assign(kernel_.local_bytes * kLanes, kFreshByte);
    if (!spare_registers().empty()) {
      warp.registers = std::move(spare_registers().back());
      spare_registers().pop_back();
    }
    if (warp.registers.size() < kernel_.register_slots) warp.registers.resize(kernel_.register_slots);
    for (int lane = 0; lane < kLanes; ++lane) {
      const std::array<std::int64_t, kSpecialRegisters.size()> values{
          warp.thread(lane), launch_.threads, block.index, launch_.blocks, lane, index};
      for (std::size_t i = 0; i < values.size(); ++i)
        warp.registers[i][lane] = static_cast<std::uint32_t>(values[i]);
    }
    warps_.push_back(&warp);
  }

  void take_turn() {
    timeline_.tick();
    Warp& warp = *warps_[timeline_.random_below(warps_.size())];
    const bool worked = !warp.at_barrier && !warp.stalled && run_warp(warp);
    idle_turns_ = worked ? 0 : idle_turns_ + 1;
    if (warp.live == 0) {
      end_warp(warp);
    } else if (worked && timeline_.random_below(kTurnsPerStall) == 0) {
      warp.stalled = true;
      timeline_.start([&warp] { warp.stalled = false; });
    } else if (idle_turns_ > kRoundsUntilIdle * warps_.size()) {
      timeline_.skip_to_next_operation();
      idle_turns_ = 0;
    }
  }

  /// False if it ends up waiting.
  bool run_warp(Warp& warp) {
    timeline_.site = {warp.block.index, warp.index};
    warp.ends_turn = warp.path.waiting = false;
    for (Path& path : warp.other_paths) path.waiting = false;
    for (auto left = 1 + timeline_.random_below(kLongestTurn); left > 0 && !warp.ends_turn; --left) {
      if (!warp.other_paths.empty()) choose_path(warp);
      if (warp.path.waiting) return false;
      step(warp, kernel_.code[warp.path.next]);
    }
    return true;
  }

  void end_warp(Warp& warp) {
    for (CommitGroups* groups : {&warp.copies, &warp.products}) {
      groups->commit();
      groups->wait(timeline_, 0);
    }
    for (auto& [lane, groups] : warp.bulk_copies_by_lane) end_bulk_copies(groups);
    spare_registers().push_back(std::move(warp.registers));
    std::erase(warps_, &warp);
    timeline_.note_progress();

    Block& block = warp.block;
    --block.live_warps;
    for (NamedBarrier& barrier : block.barriers) release_if_complete(barrier, block);
    if (block.live_warps > 0) return;
    if (block.loads_in_flight > 0)
      throw Fault("the block ends while a bulk copy still writes its shared memory");
    blocks_.remove_if([&](const Block& other) { return &other == &block; });
    start_blocks();
  }

  void end_bulk_copies(Warp::BulkGroups& groups) {
    groups.reads.commit();
    for (const auto& group : groups.reads.committed) {
      if (group.empty()) continue;
      timeline_.site = group.front()->site;
      throw Fault("the thread ends without waiting until this bulk copy has read shared memory");
    }
    groups.writes.commit();
    for (const auto& group : groups.writes.committed) {
      for (const OperationHandle& write : group) timeline_.schedule(write);
    }
  }

  [[nodiscard]] std::string describe_deadlock() const {
    std::string text = "deadlock: no warp makes progress";
    for (const Warp* warp : warps_) {
      const Warp::Wait& wait = warp->last_wait;
      text += fmt::format("\n  block {}, warp {}, ", warp->block.index, warp->index);
      text += wait.instruction == nullptr ? describe_line(kernel_.code[warp->path.next])
                                          : fmt::format("last waited for {} {:#x} at {}", wait.what,
                                                        wait.which, describe_line(*wait.instruction));
    }
    return text;
  }

  const Kernel& kernel_;
  const Launch& launch_;
  Timeline timeline_;
  std::vector<std::byte> parameters_;
  std::list<Block> blocks_;
  std::vector<Warp*> warps_;
  std::uint32_t started_ = 0;
  std::uint64_t idle_turns_ = 0;
};

}  // namespace

void run_kernel(const Kernel& kernel, const Launch& launch) { Scheduler(kernel, launch).run(); }

}  // namespace fullwarp::simulator
