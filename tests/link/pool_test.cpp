#include <rapidcheck.h>

#include <cstring>
#include <map>
#include <random>
#include <thread>

#include "base/units.hpp"
#include "device/cpu/host.hpp"
#include "fullwarp/link/pool_resource.hpp"
#include "link/pool/heap.hpp"
#include "link/support.hpp"

namespace fullwarp::link {
namespace {

/// Addresses with nothing behind them.
class FakeBacking final : public Backing {
 public:
  explicit FakeBacking(bool joins) : joins_(joins) {}

  // NOLINTNEXTLINE(performance-no-int-to-ptr): nothing is ever read there.
  [[nodiscard]] std::byte* base() const override { return reinterpret_cast<std::byte*>(kGiB); }
  [[nodiscard]] std::size_t granularity() const override { return 2 * kMiB; }
  [[nodiscard]] bool joins_chunks() const override { return joins_; }
  void add_chunk(std::size_t, std::size_t) override {}
  void drop_last_chunk(std::size_t, std::size_t) override {}

 private:
  bool joins_;
};

/// Time is a count of frees. A stream knows the work up to its horizon to be done.
struct SimulatedGpu {
  int now = 0, marked = 0, marks = 0;
  std::map<Stream, int> horizons;
  Stream capturing = nullptr;
};

class FakeStreamOrder final : public StreamOrder {
 public:
  explicit FakeStreamOrder(SimulatedGpu& gpu) : gpu_(gpu) {}

  [[nodiscard]] bool is_capturing(Stream stream) const override { return stream == gpu_.capturing; }
  void mark() override {
    gpu_.marked = gpu_.now;
    ++gpu_.marks;
  }
  void hold_back_until_mark(Stream stream) override { gpu_.horizons[stream] = gpu_.marked; }
  void wait_for_mark() override {}

 private:
  SimulatedGpu& gpu_;
};

Heap heap_on(SimulatedGpu& gpu, std::size_t initial, std::size_t most, bool joins = true) {
  return {{Device::cuda(), initial, most},
          std::make_unique<FakeBacking>(joins),
          std::make_unique<FakeStreamOrder>(gpu)};
}

Stream stream_number(std::size_t number) {
  static std::array<char, 64> handles;
  return reinterpret_cast<Stream>(&handles.at(number));
}

TEST(Arena, NeverOverlapsNorMissesAFitAndMergesBackToOne) {
  EXPECT_TRUE(rc::check([] {
    constexpr std::size_t kUnits = 3000;
    Arena arena;
    arena.extend(1000 * Arena::kUnit, true);
    arena.extend(2000 * Arena::kUnit, true);
    std::string used(kUnits, '.');
    std::vector<Arena::Node> taken;
    const auto give = [&](std::size_t index) {
      used.replace(arena.offset_of(taken[index]) / Arena::kUnit, arena.size_of(taken[index]) / Arena::kUnit,
                   arena.size_of(taken[index]) / Arena::kUnit, '.');
      arena.give(taken[index], Arena::kCommon);
      taken.erase(taken.begin() + static_cast<std::ptrdiff_t>(index));
    };
    for (const std::size_t units :
         *rc::gen::container<std::vector<std::size_t>>(rc::gen::inRange<std::size_t>(1, 700))) {
      if (!taken.empty() && units % 3 == 0) give(units % taken.size());
      const Arena::Node node = arena.take_any_fit(Arena::kCommon, units * Arena::kUnit);
      RC_ASSERT((node == Arena::kNone) == (used.find(std::string(units, '.')) == std::string::npos));
      if (node == Arena::kNone) continue;
      RC_ASSERT(used.substr(arena.offset_of(node) / Arena::kUnit, units) == std::string(units, '.'));
      used.replace(arena.offset_of(node) / Arena::kUnit, units, units, '#');
      taken.push_back(node);
    }
    while (!taken.empty()) give(0);
    RC_ASSERT(arena.free_at_end() == kUnits * Arena::kUnit);
  }));
}

TEST(Heap, NoStreamGetsMemoryThatAnotherMayStillBeUsing) {
  EXPECT_TRUE(rc::check([] {
    struct Use {
      Stream stream = nullptr;
      int freed_at = 0;
    };
    struct Held {
      Arena::Node node;
      std::size_t mebibytes;
      Stream stream;
    };
    SimulatedGpu gpu;
    Heap heap = heap_on(gpu, 8 * kMiB, 64 * kMiB);
    std::vector<Use> last_uses(64);
    std::vector<Held> held;
    std::mt19937 random(*rc::gen::arbitrary<unsigned>());
    const std::size_t streams = *rc::gen::element<std::size_t>(2, 3, 50);
    const auto uses_of = [&](const Held& block) {
      return std::span(last_uses).subspan(
          static_cast<std::size_t>(heap.address_of(block.node) - heap.backing().base()) / kMiB,
          block.mebibytes);
    };
    for (int step = 0; step < 300; ++step) {
      Held block{Arena::kNone, 1 + random() % 8, stream_number(random() % streams)};
      if (random() % 2 == 0) block.node = heap.take(block.mebibytes * kMiB, block.stream);
      if (block.node != Arena::kNone) {
        for (const Use& use : uses_of(held.emplace_back(block)))
          RC_ASSERT((use.stream == block.stream || use.freed_at <= gpu.horizons[block.stream]));
      } else if (!held.empty()) {
        std::swap(held[random() % held.size()], held.back());
        const bool is_on_one = random() % 5 != 0;
        std::ranges::fill(uses_of(held.back()), Use{is_on_one ? held.back().stream : nullptr, ++gpu.now});
        heap.give(held.back().node, held.back().stream, is_on_one);
        held.pop_back();
      }
    }
  }));
}

TEST(Heap, StreamsThatKeepToTheirOwnBlocksNeverWait) {
  SimulatedGpu gpu;
  Heap heap = heap_on(gpu, 8 * kMiB, 8 * kMiB);
  for (std::size_t i = 0; i < 1000; ++i)
    heap.give(heap.take(kMiB, stream_number(i % 2)), stream_number(i % 2), true);
  EXPECT_EQ(gpu.marks, 0);
}

TEST(Heap, OneThatGrewAndWasFreedOnTwoStreamsGivesOneWholeBlock) {
  for (const bool joins : {true, false}) {
    SimulatedGpu gpu;
    Heap heap = heap_on(gpu, 256 * kMiB, kGiB, joins);
    std::vector<Arena::Node> nodes(16);
    for (std::size_t i = 0; i < nodes.size(); ++i) nodes[i] = heap.take(64 * kMiB, stream_number(i % 2));
    ASSERT_THAT(nodes, Not(::testing::Contains(Arena::kNone)));
    for (std::size_t i = 0; i < nodes.size(); ++i) heap.give(nodes[i], stream_number(i % 2), true);
    EXPECT_NE(heap.take(kGiB, stream_number(0)), Arena::kNone);
    EXPECT_EQ(heap.chunk_sizes().size(), joins ? 3 : 1);
  }
}

TEST(Heap, RefusesAStreamThatIsBeingCaptured) {
  SimulatedGpu gpu{.capturing = stream_number(1)};
  Heap heap = heap_on(gpu, 0, kGiB);
  EXPECT_THAT(message_of<Unsupported>([&] { return heap.take(1, stream_number(1)); }),
              HasSubstr("being captured"));
}

TEST(Pool, GrowsCountsAndTrims) {
  Pool pool({.initial_bytes = kMiB, .max_bytes = 8 * kMiB});
  const Block small = pool.allocate(1);
  Block large = pool.allocate(5 * kMiB);
  std::memset(large.data(), 1, large.size());
  EXPECT_EQ(pool.statistics().used_bytes, 5 * kMiB + 256);
  EXPECT_THAT(message_of<OutOfMemory>([&] { return pool.allocate(4 * kMiB); }),
              HasSubstr("no room for 4.00 MiB"));
  EXPECT_THAT(message_of<OutOfMemory>([&] { return pool.allocate(SIZE_MAX); }),
              HasSubstr("more than the pool's limit"));
  EXPECT_EQ(pool.trim(), 0);
  large.reset();
  EXPECT_GE(pool.trim(), 4 * kMiB);
  EXPECT_EQ(pool.statistics().reserved_bytes, kMiB);
  EXPECT_EQ(pool.statistics().peak_used_bytes, 5 * kMiB + 256);
}

TEST(Pool, MoreThanTheHostCanBackIsAnErrorNow) {
  const std::size_t too_much = cpu::Host().total_memory().value_or(0) + kGiB;
  EXPECT_THAT(message_of<OutOfMemory>([&] { return Pool({.initial_bytes = too_much}); }),
              HasSubstr("the host can spare"));
  Pool growing({.max_bytes = too_much});
  EXPECT_THAT(message_of<OutOfMemory>([&] { return growing.allocate_future(too_much).block.get(); }),
              HasSubstr("cannot grow"));
}

TEST(Pool, ABlockOutlivesItsPool) {
  const Block block = Pool({.initial_bytes = kMiB}).allocate(100);
  EXPECT_EQ(static_cast<char*>(std::memset(block.data(), 7, 100))[99], 7);
}

TEST(Pool, RequestsWaitTheirTurnUntilTheyTimeOutOrAreCancelled) {
  std::optional<Pool> closing(std::in_place, PoolOptions{.initial_bytes = kMiB});
  Pool& pool = *closing;
  Block half = pool.allocate(kMiB / 2);
  FutureBlock impatient = pool.allocate_future(kMiB, nullptr, 30ms);
  FutureBlock large = pool.allocate_future(kMiB);
  FutureBlock small = pool.allocate_future(1);
  EXPECT_THROW(impatient.block.get(), TimedOut);
  EXPECT_EQ(small.block.wait_for(20ms), std::future_status::timeout);
  EXPECT_THAT(message_of<OutOfMemory>([&] { return pool.allocate(1); }), HasSubstr("2 requests are waiting"));
  EXPECT_THROW(pool.allocate_future(2 * kMiB).block.get(), OutOfMemory);

  EXPECT_TRUE(large.request.cancel());
  EXPECT_THROW(large.block.get(), Cancelled);
  EXPECT_EQ(small.block.get().size(), 1);
  EXPECT_FALSE(small.request.cancel());

  FutureBlock whole = pool.allocate_future(kMiB);
  FutureBlock never = pool.allocate_future(kMiB);
  half.reset();
  const Block all = whole.block.get();
  closing.reset();
  EXPECT_THROW(never.block.get(), Cancelled);
}

TEST(Pool, ThreadsThatContendEachGetTheirOwnMemory) {
  Pool pool({.max_bytes = 64 * kKiB});
  std::atomic<int> intact = 0;
  const auto work = [&](char mark) {
    for (std::size_t i = 0; i < 300; ++i) {
      const Block block = pool.allocate_future(1 + i * 131).block.get();
      const std::span bytes(static_cast<char*>(block.data()), block.size());
      std::ranges::fill(bytes, mark);
      std::this_thread::yield();
      intact += bytes.front() == mark && bytes.back() == mark ? 1 : 0;
    }
  };
  {
    const std::array threads{std::jthread(work, 'a'), std::jthread(work, 'b'), std::jthread(work, 'c')};
  }
  EXPECT_EQ(intact, 900);
  EXPECT_EQ(pool.statistics().used_bytes, 0);
}

TEST(PoolResource, ServesContainersAndAnyAlignment) {
  Pool pool({.max_bytes = kMiB});
  PoolResource resource(pool);
  {
    const std::pmr::vector<int> values(1024, 5, &resource);
    EXPECT_EQ(pool.statistics().used_bytes, 4096);
    void* aligned = resource.allocate(1, 65536);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(aligned) % 65536, 0);
    resource.deallocate(aligned, 1, 65536);
    EXPECT_THROW(static_cast<void>(resource.allocate(kMiB)), std::bad_alloc);
  }
  EXPECT_EQ(pool.statistics().blocks, 0);
}

}  // namespace
}  // namespace fullwarp::link
