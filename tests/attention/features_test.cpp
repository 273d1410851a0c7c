// What windows, soft caps, sinks, ragged batches and gradients mean, on every device.
#include <algorithm>
#include <cmath>
#include <tuple>

#include "support/expect.hpp"
#include "support/on_backend.hpp"

namespace fullwarp::attn {
namespace {

using ::testing::Each;
using ::testing::FloatNear;
using ::testing::IsNan;
using ::testing::Pointwise;

using RandomFeatures = OnBackend<int>;

TEST_P(RandomFeatures, MatchFloat64) {
  constexpr int kSeedsInGroup = 5;
  for (int seed = variant() * kSeedsInGroup; seed < (variant() + 1) * kSeedsInGroup; ++seed) {
    const FeatureCase shape = random_case(seed, target().device, target().backend);
    check(shape, make_inputs(shape), 1 + seed % 3);
  }
}

/// The variant is the head size.
using Features = OnBackend<int>;

TEST_P(Features, ACaseWorkedByHandIsRight) {
  // Scores are 0, so the two keys in each window and the sink weigh a third each. Query 0 has one key.
  const int dim = variant();
  const FeatureCase shape{.heads = 1,
                          .queries = 3,
                          .keys = 3,
                          .dim = dim,
                          .causal = Causal::top_left,
                          .scale = 1,
                          .window = {.left = 1},
                          .sinks = {0}};
  const auto first_column = [&](float a, float b, float c) {
    std::vector<float> rows(3 * dim);
    std::tie(rows[0], rows[dim], rows[2 * dim]) = std::tie(a, b, c);
    return rows;
  };
  const FeatureInputs inputs{first_column(0, 0, 0), first_column(1, 0, 2), first_column(6, 3, 9),
                             first_column(1, 1, 1)};
  const FeatureResults results = run(shape, inputs);
  const auto near = [](const std::vector<float>& values) { return Pointwise(FloatNear(0.01F), values); };
  EXPECT_THAT(results.out, near(first_column(3, 3, 4)));
  EXPECT_THAT(results.log_sum_exp, near({std::log(2.0F), std::log(3.0F), std::log(3.0F)}));
  if (!is_flash()) return;
  EXPECT_THAT(results.d_q, near(first_column(1.5F, 1, 10.0F / 3)));
  EXPECT_THAT(results.d_k, near(first_column(0, 0, 0)));
  EXPECT_THAT(results.d_v, near(first_column(5.0F / 6, 2.0F / 3, 1.0F / 3)));
  EXPECT_THAT(results.d_sinks, near({-(1.5F + 1 + 4.0F / 3)}));
}

TEST_P(Features, ASoftCapDoesNotHideNan) {
  const FeatureCase shape{.heads = 1, .queries = 2, .keys = 20, .dim = variant(), .softcap = 30};
  FeatureInputs inputs = make_inputs(shape);
  inputs.q[0] = NAN;
  const std::vector<float> out = run(shape, inputs).out;
  EXPECT_THAT(std::span(out).first(shape.dim), Each(IsNan()));
  EXPECT_THAT(std::span(out).last(shape.dim), Each(Not(IsNan())));
}

TEST_P(Features, SinksNeedNoLogSumExp) {
  const FeatureCase shape{
      .batch = 2, .queries = 70, .keys = 30, .dim = variant(), .sinks = {1, 4}, .query_lengths = {70, 9}};
  const FeatureInputs inputs = make_inputs(shape);
  PlacedFeatures placed = place(shape, inputs);
  placed.options.log_sum_exp.reset();
  placed.forward();
  EXPECT_EQ(placed.out.read(), run(shape, inputs).out);
}

using FlashFeatures = OnBackend<int>;

TEST_P(FlashFeatures, NanOrInfinityInOnePackedSequenceDoesNotReachItsNeighbours) {
  constexpr int kFirst = 37;
  constexpr int kEnd = 110;
  const FeatureCase shape{.queries = 200,
                          .keys = 200,
                          .dim = variant(),
                          .query_offsets = {0, kFirst, kEnd, 200},
                          .key_offsets = {0, kFirst, kEnd, 200},
                          .has_d_log_sum_exp = true};
  const auto fill_middle = [&](std::vector<float>& tensor, int columns, float value) {
    for (auto head = tensor.begin(); head != tensor.end(); head += shape.queries * columns)
      std::fill(head + kFirst * columns, head + kEnd * columns, value);
  };
  const auto neighbours = [&](FeatureResults results) {
    for (auto* tensor : {&results.out, &results.d_q, &results.d_k, &results.d_v})
      fill_middle(*tensor, shape.dim, 0);
    fill_middle(results.log_sum_exp, 1, 0);
    return results;
  };
  FeatureInputs inputs = make_inputs(shape);
  const FeatureResults clean = run(shape, inputs);
  expect_gradients_match(clean, reference_attention(shape, inputs));
  for (const float value : {NAN, INFINITY}) {
    for (auto* tensor : {&inputs.q, &inputs.k, &inputs.v, &inputs.d_out})
      fill_middle(*tensor, shape.dim, value);
    fill_middle(inputs.d_log_sum_exp, 1, value);
    const FeatureResults spoiled = run(shape, inputs);
    EXPECT_THAT(spoiled.d_q[kFirst * shape.dim], IsNan());
    expect_same_bits(neighbours(spoiled), neighbours(clean));
  }
}

TEST_P(FlashFeatures, ManyShortSequencesAreRight) {
  FeatureCase shape{.heads = 1, .dim = variant(), .causal = Causal::bottom_right, .query_offsets = {0}};
  // More than a block has threads, in case a kernel gives each thread one sequence. Most are empty.
  for (int i = 0; i < 1100; ++i)
    shape.query_offsets.push_back(shape.query_offsets.back() + (i % 31 == 0 ? 1 + i % 9 : 0));
  shape.key_offsets = shape.query_offsets;
  shape.queries = shape.keys = shape.query_offsets.back();
  check(shape, make_inputs(shape), 0);
}

TEST_P(FlashFeatures, HugeScoresPassTheGradientToTheirKeyAlone) {
  constexpr int kChosen = 77;
  const FeatureCase shape{.heads = 1, .queries = 3, .keys = 130, .dim = variant(), .scale = 0.125F};
  const auto rows = [&](int count, float value) { return std::vector(count * shape.dim, value); };
  FeatureInputs inputs{rows(3, 16), rows(130, 8), rows(130, 1), rows(3, 1)};
  std::fill_n(&inputs.k[kChosen * shape.dim], shape.dim, 16.0F);
  std::vector<float> d_v = rows(130, 0);
  std::fill_n(&d_v[kChosen * shape.dim], shape.dim, 3.0F);
  const FeatureResults results = run(shape, inputs);
  EXPECT_THAT(results.d_v, Pointwise(FloatNear(0.01F), d_v));
  EXPECT_THAT(results.d_q, Each(FloatNear(0, 0.01F)));
  EXPECT_THAT(results.d_k, Each(FloatNear(0, 0.01F)));
}

TEST_P(FlashFeatures, AnExpandedGradientOfOutIsRight) {
  const FeatureCase shape{.batch = 2, .queries = 70, .keys = 90, .dim = variant()};
  FeatureInputs inputs = make_inputs(shape);
  PlacedFeatures placed = place(shape, inputs);
  placed.gradients.out.strides = {0, 0, shape.dim, 1};
  placed.forward();
  placed.backward();
  for (std::size_t i = 0; i < inputs.d_out.size(); ++i)
    inputs.d_out[i] = inputs.d_out[i % (shape.queries * shape.dim)];
  expect_gradients_match(placed.results(), reference_attention(shape, inputs));
}

TEST_P(FlashFeatures, ARerunGivesTheSameBitsWhateverTheCountOfThreads) {
  // fp32 shows any change in the order of a sum.
  const DType dtype = target().device.is_cuda() ? DType::fp16 : DType::fp32;
  const int dim = variant();
  for (const FeatureCase& shape :
       {FeatureCase{.dtype = dtype, .heads = 1, .queries = 130, .keys = 1100, .dim = dim},
        FeatureCase{.dtype = dtype,
                    .queries = 450,
                    .keys = 450,
                    .dim = dim,
                    .causal = Causal::top_left,
                    .window = {.left = 200},
                    .sinks = {0, 1},
                    .query_offsets = {0, 50, 450},
                    .key_offsets = {0, 50, 450}}}) {
    SCOPED_TRACE(describe(shape));
    const FeatureInputs inputs = make_inputs(shape);
    const FeatureResults first = run(shape, inputs, 1);
    EXPECT_THAT(first.d_q, Each(Not(IsNan())));
    expect_same_bits(run(shape, inputs, 5), first);
  }
}

TEST(CpuBackward, ScratchMemoryIsLinearInTheLength) {
  class CountingAllocator final : public Allocator {
   public:
    void* allocate(std::size_t bytes, Stream stream) override {
      total += bytes;
      return allocator_for(Device::cpu()).allocate(bytes, stream);
    }
    void deallocate(void* block, std::size_t bytes, Stream stream) noexcept override {
      allocator_for(Device::cpu()).deallocate(block, bytes, stream);
    }
    std::size_t total = 0;
  } allocator;
  constexpr int kLength = 20000;
  const FeatureCase shape{.heads = 1, .queries = kLength, .keys = kLength, .dim = 16, .window = {3, 3}};
  const measure::ActiveDevice active(Device::cpu());
  PlacedFeatures placed(shape, make_inputs(shape), active);
  placed.options.threads = 2;
  placed.forward();
  placed.options.allocator = &allocator;
  placed.backward();
  EXPECT_GT(allocator.total, 0U);
  EXPECT_LT(allocator.total, sizeof(float) * 2 * kLength * shape.dim);
}

std::string with_number(const ::testing::TestParamInfo<std::tuple<DeviceBackend, int>>& info) {
  return std::string(std::get<0>(info.param).name) + "_" + std::to_string(std::get<1>(info.param));
}

using ::testing::Combine;
using ::testing::Range;
using ::testing::Values;

INSTANTIATE_TEST_SUITE_P(Cpu, RandomFeatures, Combine(Values(kCpuFlash, kCpuMath), Range(0, 20)),
                         with_number);
INSTANTIATE_TEST_SUITE_P(Gpu, RandomFeatures, Combine(Values(kGpuFlash, kGpuMma, kGpuMath), Range(0, 40)),
                         with_number);
INSTANTIATE_TEST_SUITE_P(Cpu, Features, Combine(Values(kCpuFlash, kCpuMath), Values(64)), with_number);
INSTANTIATE_TEST_SUITE_P(Gpu, Features, Combine(Values(kGpuFlash, kGpuMma, kGpuMath), Values(64)),
                         with_number);
INSTANTIATE_TEST_SUITE_P(Cpu, FlashFeatures, Combine(Values(kCpuFlash), Values(40, 64)), with_number);
INSTANTIATE_TEST_SUITE_P(Gpu, FlashFeatures, Combine(Values(kGpuFlash, kGpuMma), Values(64, 128, 192, 256)),
                         with_number);

}  // namespace
}  // namespace fullwarp::attn
