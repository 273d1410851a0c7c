#pragma once

#include <bit>
#include <list>

#include "gpu_simulator/statement.hpp"
#include "gpu_simulator/timeline.hpp"

// The state of a running kernel, as the instructions see it.
namespace fullwarp::simulator {

/// The unit of ldmatrix, wgmma, swizzles and bulk copies.
constexpr std::uint32_t kChunkBytes = 16;

/// Where a space lies among the generic addresses.
constexpr std::uint64_t window_of(Space space) {
  return space <= Space::global ? 0 : std::uint64_t{static_cast<std::uint8_t>(space)} << 56;
}

/// Swizzles of 32, 64 and 128 bytes XOR an address's bits from 7 on into those from 4 on. One of 16 does
/// nothing.
constexpr std::uint32_t swizzled(std::uint32_t address, std::uint32_t span) {
  return address ^ ((address >> 3) & (span - kChunkBytes));
}

void check_alignment(std::uint64_t address, std::size_t alignment);

template <class Visit>
void for_each_lane(LaneMask lanes, Visit visit) {
  for (; lanes != 0; lanes &= lanes - 1) visit(std::countr_zero(lanes));
}

/// A block's shared memory. It remembers ordinary stores until their thread runs fence.proxy.async, or
/// their warp signals an mbarrier and some thread then runs it.
class SharedMemory {
 public:
  SharedMemory(std::size_t end, int threads);

  /// Throws a `Fault` unless the bytes belong to the block.
  std::byte* at(std::uint64_t address, std::size_t bytes) {
    if (address < kSharedStart || address > bytes_.size() || bytes > bytes_.size() - address)
      refuse(address, bytes);
    return bytes_.data() + address;
  }

  void note_store(std::uint64_t address, int thread, int line);
  void note_arrival(int warp) { ++arrivals_[warp]; }
  void fence_proxy(int thread) {
    ++fences_[thread];
    fenced_arrivals_ = arrivals_;
  }
  /// A chunk, for wgmma and bulk copies.
  const std::byte* read_async(std::uint32_t address) {
    const std::byte* const chunk = at(address, kChunkBytes);
    if (!stores_.empty()) check_fenced(address);
    return chunk;
  }
  std::byte* write_async(std::uint32_t address);

 private:
  struct Store {
    int thread = -1;
    int line = 0;
    std::uint32_t fences_before = 0;
    std::uint32_t arrivals_before = 0;
  };

  [[noreturn]] void refuse(std::uint64_t address, std::size_t bytes) const;
  void check_fenced(std::uint32_t address) const;

  std::vector<std::byte> bytes_;
  /// The last one to each chunk.
  std::vector<Store> stores_;
  std::vector<std::uint32_t> fences_;
  /// For each warp: its count now, and at the last fence.
  std::array<std::uint32_t, 32> arrivals_{}, fenced_arrivals_{};
};

struct Block;

/// Lanes that are at the same instruction.
struct Path {
  std::size_t next = 0;
  LaneMask lanes = 0;
  bool waiting = false;
};

struct Warp {
  /// The instruction at which a path last waited, and for what.
  struct Wait {
    const Instruction* instruction = nullptr;
    const char* what = "";
    std::uint64_t which = 0;
  };
  /// A bulk copy out of shared memory reads its source first, and writes later.
  struct BulkGroups {
    CommitGroups reads;
    CommitGroups writes;
  };

  [[nodiscard]] const Words& words(const Operand& operand) const {
    return (operand.constant ? constants : registers.data())[operand.slot];
  }
  [[nodiscard]] Floats floats(const Operand& operand) const { return std::bit_cast<Floats>(words(operand)); }
  [[nodiscard]] Integers integers(const Operand& operand, Type type) const;
  [[nodiscard]] LaneMask predicate(const Operand& operand) const;
  /// One lane's value, with the displacement if it is an address.
  [[nodiscard]] std::uint64_t value(const Operand& operand, int lane) const {
    const Words* const low = &words(operand);
    if (!operand.wide) return static_cast<std::uint32_t>((*low)[lane] + operand.displacement);
    return (low[0][lane] | (std::uint64_t{low[1][lane]} << 32)) + operand.displacement;
  }
  [[nodiscard]] int first_lane() const { return std::countr_zero(active); }
  [[nodiscard]] int thread(int lane) const { return index * kLanes + lane; }

  /// These write only the active lanes.
  void set(const Operand& operand, const Words& values);
  void set(const Operand& operand, const Floats& values) { set(operand, std::bit_cast<Words>(values)); }
  void set(const Operand& operand, const Integers& values, Type type);
  void set_predicate(const Operand& operand, LaneMask lanes);

  /// Throws a `Fault` unless the bytes exist and are aligned to their size.
  std::byte* memory(Space space, std::uint64_t address, std::size_t bytes, int lane);
  std::byte* memory_to_write(Space space, std::uint64_t address, std::size_t bytes, int lane);

  /// Lets other paths and warps run, since this one needs something of them.
  void wait_for(const char* what, std::uint64_t which);

  Block& block;
  Timeline& timeline;
  int index = 0;
  const Words* constants = nullptr;
  std::vector<Words> registers;
  std::vector<std::byte> local;

  Path path;
  std::vector<Path> other_paths;
  /// The lanes that have not exited, and those that run the present instruction.
  LaneMask live = 0;
  LaneMask active = 0;
  /// Set after an instruction that others can observe, so that they may act on it at once.
  bool ends_turn = false;
  bool at_barrier = false;
  bool stalled = false;
  Wait last_wait;

  CommitGroups copies;
  std::map<int, BulkGroups> bulk_copies_by_lane;
  CommitGroups products;
  /// wgmma instructions take effect in order.
  std::list<Operation> queued_products;
  std::size_t finished_products = 0;
  std::size_t product_waits = 0;
};

/// One of the 16 that bar.sync and bar.arrive name.
struct NamedBarrier {
  struct Waiter {
    Warp* warp;
    /// Gets the number of threads whose predicate was true, and of all threads.
    std::function<void(int, int)> reduce;
  };

  int arrived_warps = 0;
  /// Zero means all that have not exited.
  int expected_warps = 0;
  int true_threads = 0;
  int threads = 0;
  std::vector<Waiter> waiters;
};

struct Block {
  std::uint32_t index = 0;
  std::vector<std::byte>& parameters;
  SharedMemory shared;
  std::list<Warp> warps;
  int live_warps = 0;
  int loads_in_flight = 0;
  std::array<NamedBarrier, 16> barriers;
  /// For each warpgroup, each wgmma.wait_group that its first warp to come there ran.
  std::array<std::vector<const Instruction*>, 8> product_waits;
};

void release_if_complete(NamedBarrier& barrier, const Block& block);
/// Tells an mbarrier that the bytes of a bulk copy have arrived.
void complete_transaction(Block& block, std::uint32_t mbarrier, int bytes);

}  // namespace fullwarp::simulator
