// What only the GPU back ends have: tile shapes, schedules, streams and graphs.
#include "support/gpu.hpp"

#include <cmath>

#include "attention/cuda/backends.hpp"
#include "attention/validate.hpp"
#include "device/gpu/memory.hpp"
#include "device/gpu/stream.hpp"
#include "device/gpu/stream_gate.hpp"
#include "support/attention_fixture.hpp"
#include "support/expect.hpp"

namespace fullwarp::attn {
namespace {

bool runs_here(KernelFamily family) {
  const gpu::Capability capability = gpu::properties(0).capability;
  return family == KernelFamily::hopper ? capability == gpu::Capability{9, 0} : capability.major >= 8;
}

void check_every_schedule(std::size_t entry, const Case& shape, const measure::ActiveDevice& active) {
  // So few multiprocessors give each persistent block many tiles.
  constexpr DeviceLimits kSmallGpu{.multiprocessors = 4, .l2_bytes = 0};
  const TileShape& tile = kTileTable.at(entry);
  const Inputs inputs = random_inputs(shape, entry);
  const Reference reference = reference_attention(shape, inputs);
  for (const TileOrder order : {TileOrder::by_head, TileOrder::paired, TileOrder::longest_first}) {
    for (int splits = 1; splits <= (tile.may_split ? 3 : 1); splits += 2) {
      SCOPED_TRACE(describe(shape) + ", order " + std::to_string(static_cast<int>(order)) + ", splits " +
                   std::to_string(splits));
      const PlacedCase placed(shape, inputs, active);
      const Problem problem =
          make_problem(placed.inputs.q.view(), placed.inputs.k.view(), placed.inputs.v.view(),
                       placed.out.view(), placed.options(AttentionBackend::flash));
      launch_flash(problem, make_plan(problem, entry, kSmallGpu, order, splits), active.stream(),
                   gpu::stream_ordered_allocator(0));
      expect_matches(placed.result(), reference);
    }
  }
}

class GpuTile : public ::testing::TestWithParam<std::size_t> {};

TEST_P(GpuTile, MatchesFloat64UnderEverySchedule) {
  FULLWARP_NEEDS_GPU();
  const TileShape& tile = kTileTable.at(GetParam());
  if (!runs_here(tile.family)) GTEST_SKIP() << "this GPU lacks the kernel's instructions";
  const measure::ActiveDevice active(Device::cuda());
  for (const DType dtype : {DType::fp16, DType::bf16}) {
    check_every_schedule(GetParam(), {2, 4, 2, 600, 600, tile.dim, dtype, Causal::top_left}, active);
    check_every_schedule(
        GetParam(), {1, 3, 3, 450, 130, tile.dim - 8, dtype, Causal::bottom_right, Layout::bnhd}, active);
    check_every_schedule(GetParam(), {1, 6, 1, 257, 769, tile.dim, dtype, Causal::none, Layout::bhnd, -0.5F},
                         active);
    check_every_schedule(GetParam(), {3, 5, 5, 130, 40, tile.dim, dtype, Causal::none}, active);
    check_every_schedule(GetParam(),
                         {1, 2, 2, 333, 1000, tile.dim, dtype, Causal::bottom_right, Layout::bhnd, 300.0F},
                         active);
  }
}

INSTANTIATE_TEST_SUITE_P(GpuTable, GpuTile, ::testing::Range<std::size_t>(0, kTileTable.size()));

class GpuCall : public ::testing::TestWithParam<AttentionBackend> {
 protected:
  void SetUp() override {
    FULLWARP_NEEDS_GPU();
    if (GetParam() != AttentionBackend::math && !runs_here(KernelFamily::mma))
      GTEST_SKIP() << "flash needs capability 8.0";
  }
};

// Under CTest each test has its own process, so the captured call is also the library's first.
TEST_P(GpuCall, ACapturedGraphReplaysOnNewInputs) {
  const measure::ActiveDevice active(Device::cuda());
  for (const Case& shape :
       {Case{.queries = 1, .keys = 6000, .causal = Causal::none}, Case{.queries = 300, .keys = 300}}) {
    const PlacedCase placed(shape, random_inputs(shape, 0), active);
    const gpu::Graph graph(active.stream(), [&] { placed.call(placed.options(GetParam())); });
    EXPECT_TRUE(std::isnan(placed.result().out.front())) << "capturing must not run it";
    for (const std::uint64_t seed : {1U, 2U}) {
      const Inputs inputs = random_inputs(shape, seed);
      copy_tensor(inputs.q.view(), placed.inputs.q.view(), active.stream());
      copy_tensor(inputs.k.view(), placed.inputs.k.view(), active.stream());
      copy_tensor(inputs.v.view(), placed.inputs.v.view(), active.stream());
      graph.launch(active.stream());
      expect_matches(placed.result(), reference_attention(shape, inputs));
    }
  }
}

TEST_P(GpuCall, ItQueuesBehindEarlierWorkOnTheCallersStreamAndDoesNotWait) {
  const measure::ActiveDevice active(Device::cuda());
  const Case shape{.queries = 200, .keys = 200};
  const Inputs inputs = random_inputs(shape, 0);
  const PlacedCase placed(shape, inputs, active);
  placed.call(placed.options(GetParam()));
  gpu::fill_async(placed.inputs.v.view().data, 0, placed.inputs.v.bytes(), active.stream());
  const Inputs later = place_inputs(inputs, shape, active);

  gpu::StreamGate gate(std::chrono::seconds(2));
  EXPECT_TRUE(gate.run_behind(active.stream(), [&] {
    gpu::copy_async(placed.inputs.v.view().data, later.v.view().data, later.v.bytes(), active.stream());
    placed.call(placed.options(GetParam()));
  }));
  expect_matches(placed.result(), reference_attention(shape, inputs));
}

INSTANTIATE_TEST_SUITE_P(GpuBackends, GpuCall,
                         ::testing::Values(AttentionBackend::flash, AttentionBackend::flash_mma,
                                           AttentionBackend::math));

TEST(GpuMath, ScoresThatCannotFitAreOutOfMemoryAndTheDeviceStillWorks) {
  FULLWARP_NEEDS_GPU();
  const measure::ActiveDevice active(Device::cuda());
  const Case huge{.heads = 1, .kv_heads = 1, .queries = 1 << 20, .keys = 1 << 20, .dim = 8};
  const PlacedCase too_large(huge, random_inputs(huge, 0), active);
  AttentionOptions options = too_large.options(AttentionBackend::math);
  options.allocator = &gpu::direct_allocator(0);
  EXPECT_THAT(message_of<OutOfMemory>([&] { too_large.call(options); }), HasSubstr("4.00 TiB"));

  const Case wide{.queries = 20, .keys = 30, .dim = 512};
  const Inputs inputs = random_inputs(wide, 0);
  const PlacedCase placed(wide, inputs, active);
  placed.call(placed.options(AttentionBackend::math));
  expect_matches(placed.result(), reference_attention(wide, inputs));
}

}  // namespace
}  // namespace fullwarp::attn
