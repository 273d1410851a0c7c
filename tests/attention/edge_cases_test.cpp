// Chosen cases at the limits of each feature, and offsets and lengths beyond them, on every device.
#include <climits>
#include <cmath>
#include <tuple>

#include "support/expect.hpp"
#include "support/on_backend.hpp"

namespace fullwarp::attn {
namespace {

using ::testing::Each;
using ::testing::IsNan;

struct NamedCase {
  const char* name;
  FeatureCase shape;
};

std::vector<NamedCase> edge_cases() {
  using enum Causal;
  return {
      {"NoBatch", {.batch = 0, .queries = 5, .keys = 5, .sinks = {1, 2}}},
      {"NoQueryHeads", {.heads = 0, .queries = 5, .keys = 5}},
      {"NoHeads", {.heads = 0, .kv_heads = 0, .queries = 5, .keys = 5}},
      {"NoQueries", {.keys = 70, .sinks = {1, 2}}},
      {"NoKeys", {.queries = 70, .value_dim = 40}},
      {"NoKeysButSinks",
       {.batch = 2,
        .queries = 70,
        .sinks = {1, -INFINITY},
        .query_lengths = {3, 70},
        .has_d_log_sum_exp = true}},
      {"NoSequences", {.queries = 70, .keys = 9, .sinks = {1, 2}, .query_offsets = {4}, .key_offsets = {0}}},
      {"OnlyEmptySequences", {.queries = 9, .keys = 9, .query_offsets = {2, 2, 2}, .key_offsets = {9, 9, 9}}},
      {"SequencesThatLackQueriesOrKeys",
       {.queries = 140,
        .keys = 140,
        .sinks = {0, 3},
        .query_offsets = {0, 0, 65, 65, 130, 140},
        .key_offsets = {0, 65, 65, 65, 140, 140},
        .has_d_log_sum_exp = true}},
      {"OnlyPadding",
       {.batch = 2, .queries = 70, .keys = 70, .query_lengths = {0, 0}, .key_lengths = {0, 0}}},
      {"OneQueryAndOneKey", {.queries = 1, .keys = 1}},
      {"PackedSingleTokens",
       {.queries = 4,
        .keys = 4,
        .causal = bottom_right,
        .sinks = {0, 1},
        .query_offsets = {0, 1, 2, 3, 4},
        .key_offsets = {0, 1, 2, 3, 4}}},
      {"PackedInsidePadding",
       {.queries = 400,
        .keys = 330,
        .causal = top_left,
        .query_offsets = {131, 150, 215},
        .key_offsets = {1, 130, 193},
        .storage = Storage::bnhd}},
      {"WholeTilesThatSeeNoKey", {.queries = 400, .keys = 17, .causal = bottom_right}},
      {"WholeTilesThatNoQuerySees",
       {.queries = 17, .keys = 700, .causal = bottom_right, .window = {.left = 130}}},
      {"QueriesPastTheWindowOfTheLastKey",
       {.queries = 400, .keys = 65, .causal = top_left, .window = {.left = 20}}},
      {"AWindowOfOneKey", {.queries = 257, .keys = 257, .window = {0, 0}, .has_d_log_sum_exp = true}},
      {"AWindowOnlyToTheRight", {.queries = 129, .keys = 255, .window = {.right = 5}}},
      {"AWindowBeyondInt32", {.queries = 65, .keys = 129, .window = {INT64_MAX, std::int64_t{1} << 32}}},
      {"AWindowOneShortOfAllKeys", {.queries = 65, .keys = 129, .window = {127, 63}}},
      {"ALongSequenceInANarrowWindow",
       {.heads = 1, .queries = 1500, .keys = 1500, .causal = top_left, .window = {.left = 127}}},
      {"LeftPaddingUnderATopLeftMask",
       {.batch = 2,
        .queries = 193,
        .keys = 193,
        .causal = top_left,
        .window = {.left = 70},
        .key_starts = {129, 0}}},
      {"AWindowInAPaddedBatchFollowsTheTensor",
       {.batch = 2,
        .queries = 130,
        .keys = 130,
        .window = {9, 20},
        .query_lengths = {100, 63},
        .key_starts = {0, 40},
        .key_lengths = {65, 130}}},
      {"DecodingAPaddedBatch",
       {.batch = 3,
        .heads = 4,
        .queries = 1,
        .keys = 3100,
        .causal = bottom_right,
        .key_starts = {0, 900, 7},
        .key_lengths = {3100, 3000, 7}}},
      {"DecodingInAWindow",
       {.batch = 2,
        .heads = 4,
        .queries = 1,
        .keys = 600,
        .causal = bottom_right,
        .window = {.left = 128},
        .key_lengths = {599, 100}}},
      {"SplitKeysWithSinks",
       {.queries = 3,
        .keys = 4200,
        .value_dim = 40,
        .causal = bottom_right,
        .window = {.left = 3500},
        .softcap = 2,
        .sinks = {8, -INFINITY}}},
      {"SplitKeysInAPackedBatch",
       {.heads = 1,
        .queries = 4,
        .keys = 4300,
        .causal = bottom_right,
        .sinks = {7},
        .query_offsets = {0, 1, 3},
        .key_offsets = {5, 4200, 4202}}},
      {"ExtremeSinks",
       {.heads = 4,
        .queries = 70,
        .keys = 40,
        .causal = bottom_right,
        .sinks = {-INFINITY, -1e30F, 1e4F, 1e30F},
        .has_d_log_sum_exp = true}},
      {"AZeroScale",
       {.queries = 129, .keys = 65, .causal = top_left, .scale = 0, .softcap = 30, .sinks = {0, 2}}},
      {"ANegativeScaleUnderACap",
       {.queries = 129, .keys = 191, .causal = top_left, .scale = -0.5F, .softcap = 5}},
      {"ACapThatEveryScoreReaches", {.queries = 65, .keys = 129, .causal = bottom_right, .softcap = 1e-4F}},
      {"ACapThatNoScoreReaches", {.queries = 65, .keys = 129, .causal = bottom_right, .softcap = 1e9F}},
      {"DeepSeekHeads",
       {.kv_heads = 2, .queries = 257, .keys = 257, .dim = 192, .value_dim = 128, .causal = top_left}},
      {"GemmaHeads",
       {.queries = 193, .keys = 193, .dim = 256, .causal = top_left, .window = {.left = 127}, .softcap = 50}},
      {"ValuesWiderThanKeys",
       {.queries = 65, .keys = 129, .dim = 8, .value_dim = 256, .storage = Storage::gapped}},
      {"ValuesNarrowerThanKeys",
       {.queries = 129, .keys = 65, .dim = 256, .value_dim = 8, .storage = Storage::gapped}},
  };
}

using EdgeCase = OnBackend<NamedCase>;

TEST_P(EdgeCase, MatchesFloat64) {
  // Enough that the CPU splits the keys of a few queries.
  constexpr int kThreads = 8;
  FeatureCase shape = variant().shape;
  for (const DType dtype : {DType::fp16, target().device.is_cuda() ? DType::bf16 : DType::fp32}) {
    shape.dtype = dtype;
    check(shape, make_inputs(shape), kThreads);
  }
}

/// Each has valid offsets or lengths but for one.
std::vector<NamedCase> bad_bounds() {
  const auto packed = [](std::vector<int> queries, std::vector<int> keys) {
    return FeatureCase{.queries = 200,
                       .keys = 150,
                       .sinks = {0, 1},
                       .query_offsets = std::move(queries),
                       .key_offsets = std::move(keys)};
  };
  const auto padded = [](std::vector<int> queries, std::vector<int> starts, std::vector<int> keys) {
    return FeatureCase{.batch = 2,
                       .queries = 200,
                       .keys = 150,
                       .sinks = {0, 1},
                       .query_lengths = std::move(queries),
                       .key_starts = std::move(starts),
                       .key_lengths = std::move(keys)};
  };
  return {{"NegativeQueryOffset", packed({-1, 70, 200}, {0, 70, 150})},
          {"NegativeKeyOffset", packed({0, 70, 200}, {INT_MIN, 70, 150})},
          {"DecreasingQueryOffsets", packed({0, 70, 69, 200}, {0, 70, 80, 150})},
          {"DecreasingKeyOffsets", packed({0, 70, 80, 200}, {0, 70, 150, 149})},
          {"QueryOffsetPastTheEnd", packed({0, 70, 201}, {0, 70, 150})},
          {"KeyOffsetPastTheEnd", packed({0, 70, 200}, {0, 70, 151})},
          {"HugeQueryOffset", packed({0, INT_MAX, INT_MAX}, {0, 70, 150})},
          {"HugeKeyOffsetsOfASequenceWithoutQueries", packed({0, 200, 200, 200}, {0, 150, INT_MAX, INT_MIN})},
          {"NegativeQueryLength", padded({200, -1}, {}, {})},
          {"QueryLengthPastTheEnd", padded({201, 5}, {}, {})},
          {"HugeQueryLength", padded({5, INT_MAX}, {}, {})},
          {"NegativeKeyLength", padded({}, {}, {INT_MIN, 150})},
          {"KeyLengthPastTheEnd", padded({}, {}, {150, 151})},
          {"HugeKeyLength", padded({}, {}, {INT_MAX, 3})},
          {"NegativeKeyStart", padded({}, {0, -1}, {})},
          {"HugeKeyStart", padded({}, {INT_MAX, 0}, {})},
          {"KeyStartPastItsLength", padded({}, {0, 71}, {150, 70})}};
}

using BadBounds = OnBackend<NamedCase>;

TEST_P(BadBounds, ThrowOnTheCpuAndGiveOnlyNanOnAGpu) {
  const FeatureCase& shape = variant().shape;
  SCOPED_TRACE(describe(shape));
  const PlacedFeatures placed =
      place(shape, make_inputs({.batch = shape.batch, .queries = shape.queries, .keys = shape.keys}));
  const auto expect_refusal = [&](const auto& pass, std::initializer_list<const StoredTensor*> results) {
    // No NaN comes from an earlier pass.
    placed.fill_results(1);
    if (target().device.is_cuda()) {
      pass();
      for (const StoredTensor* result : results) EXPECT_THAT(result->read(), Each(IsNan()));
    } else {
      EXPECT_THAT(message_of(pass), HasSubstr("must be a range within"));
      for (const StoredTensor* result : results) EXPECT_THAT(result->read(), Each(1.0F));
    }
  };
  expect_refusal([&] { placed.forward(); }, {&placed.out, &placed.log_sum_exp});
  if (is_flash())
    expect_refusal([&] { placed.backward(); }, {&placed.d_q, &placed.d_k, &placed.d_v, &placed.d_sinks});
}

/// Each back end with each case that it takes.
auto pairs_of(std::initializer_list<DeviceBackend> targets, const std::vector<NamedCase>& cases) {
  std::vector<std::tuple<DeviceBackend, NamedCase>> pairs;
  for (const DeviceBackend& target : targets) {
    for (const NamedCase& named : cases) {
      if (target.backend != AttentionBackend::math || !named.shape.is_packed())
        pairs.emplace_back(target, named);
    }
  }
  return ::testing::ValuesIn(pairs);
}

std::string with_case_name(const ::testing::TestParamInfo<std::tuple<DeviceBackend, NamedCase>>& info) {
  return std::string(std::get<0>(info.param).name) + "_" + std::get<1>(info.param).name;
}

INSTANTIATE_TEST_SUITE_P(Cpu, EdgeCase, pairs_of({kCpuFlash, kCpuMath}, edge_cases()), with_case_name);
INSTANTIATE_TEST_SUITE_P(Gpu, EdgeCase, pairs_of({kGpuFlash, kGpuMma, kGpuMath}, edge_cases()),
                         with_case_name);
INSTANTIATE_TEST_SUITE_P(Cpu, BadBounds, pairs_of({kCpuFlash, kCpuMath}, bad_bounds()), with_case_name);
INSTANTIATE_TEST_SUITE_P(Gpu, BadBounds, pairs_of({kGpuFlash, kGpuMma, kGpuMath}, bad_bounds()),
                         with_case_name);

}  // namespace
}  // namespace fullwarp::attn
