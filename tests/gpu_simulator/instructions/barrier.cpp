// Named barriers and mbarriers.
#include <fmt/core.h>

#include <cstring>

#include "gpu_simulator/machine.hpp"

namespace fullwarp::simulator {
namespace {

NamedBarrier& arrive_at(Warp& warp, const Operand& id, const std::optional<Operand>& count) {
  const std::uint32_t index = warp.words(id)[warp.first_lane()];
  const std::uint32_t threads = count ? warp.words(*count)[warp.first_lane()] : 0;
  if (index >= warp.block.barriers.size() || threads % kLanes != 0)
    throw Fault(fmt::format("there is no barrier {} for {} threads", index, threads));
  NamedBarrier& barrier = warp.block.barriers[index];
  const auto warps = static_cast<int>(threads / kLanes);
  const auto meant = [&](int expected) { return expected == 0 ? warp.block.live_warps : expected; };
  if (barrier.arrived_warps > 0 && meant(barrier.expected_warps) != meant(warps))
    throw Fault(fmt::format("warps disagree on the number of threads at barrier {}", index));
  barrier.expected_warps = warps;
  ++barrier.arrived_warps;
  warp.last_wait = {warp.timeline.site.instruction, "barrier", index};
  warp.ends_turn = true;
  return barrier;
}

Action reduce_at_barrier(Statement& statement) {
  const std::string_view operation = statement.take_one_of({"popc", "and", "or"});
  statement.take_type();
  const auto count = statement.groups.size() == 4 ? std::optional(statement.operand(2)) : std::nullopt;
  return [=, to = statement.operand(0), id = statement.operand(1),
          vote = statement.groups.back()[0]](Warp& warp) {
    NamedBarrier& barrier = arrive_at(warp, id, count);
    barrier.true_threads += std::popcount(warp.predicate(vote) & warp.active);
    barrier.threads += std::popcount(warp.active);
    warp.at_barrier = true;
    barrier.waiters.push_back({&warp, [=, &warp](int true_threads, int threads) {
                                 const bool holds =
                                     operation == "and" ? true_threads == threads : true_threads > 0;
                                 Words out;
                                 out.fill(operation == "popc" ? true_threads : static_cast<int>(holds));
                                 warp.set(to, out);
                               }});
    release_if_complete(barrier, warp.block);
  };
}

Action named_barrier(Statement& statement) {
  statement.take("cta");
  statement.needs_whole_warp();
  if (statement.take("red")) return reduce_at_barrier(statement);
  const auto count = statement.groups.size() == 2 ? std::optional(statement.operand(1)) : std::nullopt;
  return [=, waits = !statement.take("arrive"), id = statement.operand(0)](Warp& warp) {
    NamedBarrier& barrier = arrive_at(warp, id, count);
    warp.at_barrier = waits;
    if (waits) barrier.waiters.push_back({&warp});
    release_if_complete(barrier, warp.block);
  };
}

/// It lives in its eight bytes of shared memory, so that a stray store breaks it as it would on a GPU.
struct Mbarrier {
  std::int32_t pending_bytes;
  std::uint16_t pending_arrivals;
  std::uint16_t arrivals : 14;
  std::uint16_t parity : 1;
  /// No wait has yet seen that the last phase is complete.
  std::uint16_t is_unseen : 1;
};
static_assert(sizeof(Mbarrier) == 8);

Mbarrier read_mbarrier(const std::byte* place) {
  Mbarrier barrier{};
  std::memcpy(&barrier, place, sizeof barrier);
  if (barrier.arrivals == 0 || barrier.pending_arrivals > barrier.arrivals)
    throw Fault("the mbarrier is not initialised, or was overwritten");
  return barrier;
}

void update_mbarrier(std::byte* place, int arrivals, int bytes) {
  constexpr int kMostBytes = (1 << 20) - 1;
  Mbarrier barrier = read_mbarrier(place);
  if (arrivals > barrier.pending_arrivals)
    throw Fault("the mbarrier gets more arrivals than its phase expects");
  if (arrivals > 0 && barrier.is_unseen != 0)
    throw Fault("the mbarrier gets an arrival before any wait has seen its last phase complete");
  barrier.pending_arrivals -= arrivals;
  barrier.pending_bytes += bytes;
  if (std::abs(barrier.pending_bytes) > kMostBytes) throw Fault("the mbarrier's count of bytes overflows");
  if (barrier.pending_arrivals == 0 && barrier.pending_bytes == 0) {
    barrier.parity ^= 1;
    barrier.is_unseen = 1;
    barrier.pending_arrivals = barrier.arrivals;
  }
  std::memcpy(place, &barrier, sizeof barrier);
}

bool is_phase_complete(std::byte* place, std::uint32_t parity) {
  Mbarrier barrier = read_mbarrier(place);
  if (barrier.parity == parity % 2) return false;
  barrier.is_unseen = 0;
  std::memcpy(place, &barrier, sizeof barrier);
  return true;
}

struct MbarrierOperand {
  MbarrierOperand(Statement& statement, std::size_t index)
      : space(statement.take_space()), address(statement.operand(index)) {
    statement.take("b64");
    statement.ignore_memory_hints();
  }

  std::byte* of(Warp& warp, int lane) const {
    return warp.memory(space, warp.value(address, lane), sizeof(Mbarrier), lane);
  }

  Space space;
  Operand address;
};

Action initialise_mbarrier(Statement& statement) {
  return [place = MbarrierOperand(statement, 0), count = statement.operand(1)](Warp& warp) {
    for_each_lane(warp.active, [&](int lane) {
      if (warp.words(count)[lane] >= 1U << 14) throw Fault("the simulator cannot count so many arrivals");
      Mbarrier barrier{.pending_arrivals = static_cast<std::uint16_t>(warp.words(count)[lane])};
      barrier.arrivals = barrier.pending_arrivals;
      std::memcpy(place.of(warp, lane), &barrier, sizeof barrier);
    });
  };
}

template <bool kArrives>
Action signal_mbarrier(Statement& statement) {
  const bool expects_bytes = !kArrives || statement.take("expect_tx");
  const std::size_t index = kArrives ? 1 : 0;
  const bool has_count = statement.groups.size() > index + 1;
  return [=, place = MbarrierOperand(statement, index), last = statement.groups.back()[0]](Warp& warp) {
    if (kArrives && warp.active != 0) warp.block.shared.note_arrival(warp.index);
    for_each_lane(warp.active, [&](int lane) {
      const int count = has_count ? static_cast<int>(warp.words(last)[lane]) : 1;
      update_mbarrier(place.of(warp, lane), expects_bytes ? int{kArrives} : count, expects_bytes ? count : 0);
    });
    warp.timeline.note_progress();
    warp.ends_turn = true;
  };
}

Action test_mbarrier(Statement& statement) {
  return [to = statement.operand(0), place = MbarrierOperand(statement, 1),
          parity = statement.operand(2)](Warp& warp) {
    // The lanes nearly always ask the same, and waiting warps ask often.
    std::pair<std::uint64_t, std::uint32_t> question{~0ULL, 0};
    bool answer = false;
    LaneMask complete = 0;
    for_each_lane(warp.active, [&](int lane) {
      const std::pair asked(warp.value(place.address, lane), warp.words(parity)[lane]);
      if (std::exchange(question, asked) != asked)
        answer = is_phase_complete(place.of(warp, lane), asked.second);
      complete |= static_cast<LaneMask>(answer) << lane;
    });
    warp.set_predicate(to, complete);
    if (complete != warp.active) warp.wait_for("the mbarrier at", question.first);
  };
}

}  // namespace

void release_if_complete(NamedBarrier& barrier, const Block& block) {
  const int expected = barrier.expected_warps == 0 ? block.live_warps : barrier.expected_warps;
  if (barrier.arrived_warps == 0 || barrier.arrived_warps < expected) return;
  for (const NamedBarrier::Waiter& waiter : barrier.waiters) {
    waiter.warp->at_barrier = false;
    if (waiter.reduce) waiter.reduce(barrier.true_threads, barrier.threads);
  }
  barrier = {};
}

void complete_transaction(Block& block, std::uint32_t mbarrier, int bytes) {
  check_alignment(mbarrier, sizeof(Mbarrier));
  update_mbarrier(block.shared.at(mbarrier, sizeof(Mbarrier)), 0, -bytes);
}

InstructionSet barrier_instructions() {
  return {{"bar", named_barrier},
          {"barrier", named_barrier},
          {"mbarrier.init", initialise_mbarrier},
          {"mbarrier.arrive", signal_mbarrier<true>},
          {"mbarrier.expect_tx", signal_mbarrier<false>},
          {"mbarrier.try_wait.parity", test_mbarrier},
          {"mbarrier.test_wait.parity", test_mbarrier}};
}

}  // namespace fullwarp::simulator
