// What only the GPU back ends have: tile shapes, schedules, streams and graphs.
#include "support/gpu.hpp"

#include <cmath>
#include <map>

#include "attention/cuda/backends.hpp"
#include "attention/validate.hpp"
#include "device/gpu/memory.hpp"
#include "device/gpu/stream.hpp"
#include "device/gpu/stream_gate.hpp"
#include "support/attention_fixture.hpp"
#include "support/expect.hpp"
#include "support/feature_fixture.hpp"

namespace fullwarp::attn {
namespace {

bool runs_here(KernelFamily family) {
  const gpu::Capability capability = gpu::properties(0).capability;
  return family == KernelFamily::hopper ? capability == gpu::Capability{9, 0} : capability.major >= 8;
}

// So few multiprocessors give each persistent block many tiles.
constexpr DeviceLimits kSmallGpu{.multiprocessors = 4, .l2_bytes = 0};

Problem problem_of(const PlacedCase& placed) {
  return make_problem(placed.inputs.q.view(), placed.inputs.k.view(), placed.inputs.v.view(),
                      placed.out.view(), placed.options(AttentionBackend::flash));
}

void check_every_schedule(std::size_t entry, const Case& shape, const measure::ActiveDevice& active) {
  const TileShape& tile = kTileTable.at(entry);
  const Inputs inputs = random_inputs(shape, entry);
  const Reference reference = reference_attention(shape, inputs);
  std::map<int, std::vector<float>> first_outputs;
  for (const TileOrder order : {TileOrder::by_head, TileOrder::paired, TileOrder::longest_first}) {
    for (int splits = 1; splits <= (tile.may_split ? 3 : 1); splits += 2) {
      SCOPED_TRACE(describe(shape) + ", order " + std::to_string(static_cast<int>(order)) + ", splits " +
                   std::to_string(splits));
      const PlacedCase placed(shape, inputs, active);
      const Problem problem = problem_of(placed);
      launch_flash(problem, make_plan(problem, entry, kSmallGpu, order, splits), active.stream(),
                   gpu::stream_ordered_allocator(0));
      const Result result = placed.result();
      expect_matches(result, reference);
      EXPECT_TRUE(first_outputs.try_emplace(splits, result.out).first->second == result.out)
          << "the order follows the GPU, so it must not change a bit";
    }
  }
}

class GpuTile : public ::testing::TestWithParam<std::size_t> {};

TEST_P(GpuTile, MatchesFloat64UnderEverySchedule) {
  FULLWARP_NEEDS_GPU();
  const TileShape& tile = kTileTable.at(GetParam());
  if (!runs_here(tile.family)) GTEST_SKIP() << "this GPU lacks the kernel's instructions";
  const measure::ActiveDevice active(Device::cuda());
  const int dim = tile.value_dim;
  for (const DType dtype : {DType::fp16, DType::bf16}) {
    for (const Case& shape :
         {Case{2, 4, 2, 600, 600, dim, dtype, Causal::top_left},
          Case{1, 3, 3, 450, 130, dim - 8, dtype, Causal::bottom_right, Layout::bnhd},
          Case{1, 6, 1, 257, 769, dim, dtype, Causal::none, Layout::bhnd, -0.5F},
          Case{3, 5, 5, 130, 40, dim, dtype, Causal::none},
          Case{1, 2, 2, 333, 1000, dim, dtype, Causal::bottom_right, Layout::bhnd, 300.0F}})
      check_every_schedule(GetParam(), shape, active);
  }
}

TEST_P(GpuTile, AScoreFarAboveTheEarlierOnesIsRight) {
  FULLWARP_NEEDS_GPU();
  const TileShape& tile = kTileTable.at(GetParam());
  if (!runs_here(tile.family)) GTEST_SKIP() << "this GPU lacks the kernel's instructions";
  const measure::ActiveDevice active(Device::cuda());
  for (const auto& [dtype, causal] :
       {std::pair{DType::fp16, Causal::none}, {DType::bf16, Causal::bottom_right}}) {
    const Case shape{1, 1, 1, 400, 650, tile.value_dim, dtype, causal, Layout::bhnd, 1.0F};
    Inputs inputs = random_inputs(shape, 0);
    // From one warp's rows to the next the jump grows: within the headroom, beyond it, and beyond fp32.
    inputs.q = tensor_of(dtype, shape.query_shape(), [](auto row, auto column) {
      constexpr std::array kJumps{3.0F, 14.0F, 45.0F, 80.0F, 85.0F, 120.0F, 3000.0F};
      if (column == 1) return 1.0F;
      return column == 0 && row % 3 == 0 ? kJumps.at(row / 16 % kJumps.size()) : 0.0F;
    });
    inputs.k = tensor_of(dtype, shape.key_shape(), [](auto key, auto column) {
      return static_cast<float>(column == 0 ? key == 140 || key == 141 || key == 300 : key % 3);
    });
    const PlacedCase placed(shape, inputs, active);
    const Problem problem = problem_of(placed);
    launch_flash(problem, make_plan(problem, GetParam(), kSmallGpu, TileOrder::paired, 1), active.stream(),
                 gpu::stream_ordered_allocator(0));
    expect_matches(placed.result(), reference_attention(shape, inputs));
  }
}

/// Between them they have every feature, and several tiles of every shape.
std::vector<FeatureCase> cases_with_features(int dim, int value_dim) {
  std::vector<FeatureCase> cases{
      {.queries = 400, .keys = 530, .causal = Causal::bottom_right, .window = {.left = 200}, .softcap = 2},
      {.dtype = DType::bf16, .kv_heads = 2, .queries = 270, .keys = 300, .sinks = {0, 4}},
      {.kv_heads = 2, .queries = 390, .keys = 330, .causal = Causal::top_left},
      {.dtype = DType::bf16,
       .queries = 560,
       .keys = 560,
       .causal = Causal::bottom_right,
       .sinks = {2, 0},
       .query_offsets = {3, 4, 4, 133, 550},
       .key_offsets = {0, 70, 75, 140, 557}},
      {.batch = 2,
       .queries = 400,
       .keys = 400,
       .window = {150, 30},
       .query_lengths = {393, 217},
       .key_starts = {0, 129},
       .key_lengths = {385, 400}}};
  for (FeatureCase& shape : cases) {
    shape.dim = dim;
    shape.value_dim = value_dim;
  }
  return cases;
}

TEST_P(GpuTile, AGeneralTileHasEveryFeature) {
  FULLWARP_NEEDS_GPU();
  const TileShape& tile = kTileTable.at(GetParam());
  if (!tile.general || !runs_here(tile.family)) GTEST_SKIP() << "it is not general, or not for this GPU";
  const measure::ActiveDevice active(Device::cuda());
  for (const FeatureCase& shape : cases_with_features(tile.dim, tile.value_dim)) {
    const FeatureInputs inputs = make_inputs(shape);
    const FeatureReference reference = reference_attention(shape, inputs, ReferencePasses::forward);
    const PlacedFeatures placed(shape, inputs, active);
    const Problem problem = placed.problem();
    for (int splits = 1; splits <= (tile.may_split && problem.bounds.is_dense() ? 3 : 1); splits += 2) {
      SCOPED_TRACE(describe(shape) + ", splits " + std::to_string(splits));
      placed.fill_results(NAN);
      launch_flash(problem, make_plan(problem, GetParam(), {.multiprocessors = 2}, TileOrder::paired, splits),
                   active.stream(), gpu::stream_ordered_allocator(0));
      expect_output_matches(placed.results(), reference);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(GpuTable, GpuTile, ::testing::Range<std::size_t>(0, kTileTable.size()));

TEST(GpuDecode, MatchesFloat64HoweverTheWorkersShareTheKeys) {
  FULLWARP_NEEDS_GPU();
  if (!runs_here(KernelFamily::mma)) GTEST_SKIP() << "flash needs capability 8.0";
  const measure::ActiveDevice active(Device::cuda());
  for (const Case& shape : {Case{3, 8, 2, 4, 700, 128, DType::bf16, Causal::bottom_right, Layout::bnhd},
                            Case{2, 6, 1, 8, 900, 104, DType::fp16, Causal::bottom_right},
                            Case{1, 2, 1, 1, 1500, 256, DType::bf16, Causal::none}}) {
    const Inputs inputs = random_inputs(shape, 0);
    const Reference reference = reference_attention(shape, inputs);
    for (const int workers : {1, 4, 40}) {
      for (const bool has_list : {false, true}) {
        SCOPED_TRACE(describe(shape) + ", workers " + std::to_string(workers) + (has_list ? "" : " each"));
        const PlacedCase placed(shape, inputs, active);
        const Problem problem = problem_of(placed);
        DecodePlan plan = make_decode_plan(problem, {1, problem.queries + 1}, kSmallGpu);
        plan.smallest_share = 2;
        plan.splits = has_list ? 0 : workers;
        plan.workers = has_list ? workers : workers * problem.batch;
        launch_decode(problem, plan, active.stream(), gpu::stream_ordered_allocator(0));
        expect_matches(placed.result(), reference);
      }
    }
  }
}

class GpuBackwardShape : public ::testing::TestWithParam<std::size_t> {};

TEST_P(GpuBackwardShape, MatchesFloat64WithTheSameBitsOnAnyCountOfMultiprocessors) {
  FULLWARP_NEEDS_GPU();
  const BackwardShape& entry = kBackwardTable.at(GetParam());
  if (!runs_here(entry.family)) GTEST_SKIP() << "this GPU lacks the kernel's instructions";
  const measure::ActiveDevice active(Device::cuda());
  std::vector<FeatureCase> cases = cases_with_features(entry.dim, entry.value_dim);
  // Three blocks of keys, each with more steps than the mma kernel works out at once.
  cases.push_back({.heads = 18,
                   .queries = entry.queries + 5,
                   .keys = 2 * entry.keys + 9,
                   .dim = entry.dim,
                   .value_dim = entry.value_dim});
  for (const FeatureCase& shape : cases) {
    const FeatureInputs inputs = make_inputs(shape);
    const FeatureReference reference = reference_attention(shape, inputs);
    const PlacedFeatures placed(shape, inputs, active);
    placed.forward();
    for (const int splits : {1, 3}) {
      SCOPED_TRACE(describe(shape) + ", splits " + std::to_string(splits));
      const auto run_on = [&](int multiprocessors) {
        for (const StoredTensor* gradient : {&placed.d_q, &placed.d_k, &placed.d_v}) gradient->fill(NAN);
        launch_backward(
            placed.backward_problem(),
            {GetParam(), splits, {.multiprocessors = multiprocessors, .nominal_multiprocessors = 1}},
            active.stream(), gpu::stream_ordered_allocator(0));
        return placed.results();
      };
      const FeatureResults results = run_on(1);
      expect_gradients_match(results, reference);
      expect_same_bits(run_on(1000), results);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(GpuTable, GpuBackwardShape, ::testing::Range<std::size_t>(0, kBackwardTable.size()));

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
