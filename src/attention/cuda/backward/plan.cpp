#include "attention/cuda/backward/plan.hpp"

#include <algorithm>
#include <limits>
#include <numbers>

#include "attention/cuda/plan.hpp"
#include "base/arithmetic.hpp"

namespace fullwarp::attn {
namespace {

/// Splits the steps only where some multiprocessors would idle while others finish long blocks.
int choose_step_splits(const Problem& problem, const BackwardShape& shape, const DeviceLimits& limits) {
  // A split costs a partial dK and dV, and a share of the launch that adds them.
  constexpr int kFewestStepsInSplit = 8;
  const int sequences = std::max(1, problem.bounds.packed_count);
  const std::int64_t steps =
      std::int64_t{ceil_div(problem.queries / sequences, shape.queries)} * problem.group();
  const std::int64_t blocks =
      std::int64_t{problem.batch} * problem.kv_heads * ceil_div(problem.keys, shape.keys);
  const bool is_uneven = problem.mask.limits_right() || !problem.bounds.is_dense();
  const int wanted = limits.nominal_multiprocessors * (is_uneven ? 2 : 1);
  return static_cast<int>(std::max<std::int64_t>(
      1, std::min((wanted + (is_uneven ? blocks / 2 : 0)) / std::max<std::int64_t>(1, blocks),
                  steps / kFewestStepsInSplit)));
}

}  // namespace

BackwardPlan make_backward_plan(const Problem& problem, KernelFamily family, const DeviceLimits& limits) {
  const auto* shape = std::ranges::find_if(kBackwardTable, [&](const BackwardShape& entry) {
    return entry.family == family && entry.dim >= problem.dim && entry.value_dim >= problem.value_dim;
  });
  return {.shape_index = static_cast<std::size_t>(shape - kBackwardTable.begin()),
          .splits = problem.kv_heads == 0 ? 1 : choose_step_splits(problem, *shape, limits),
          .limits = limits};
}

BackwardArguments arguments_for(const BackwardProblem& problem, const BackwardPlan& plan) {
  const Problem& forward = problem.forward;
  const BackwardShape& shape = plan.shape();
  const std::int64_t slabs =
      std::int64_t{forward.batch} * QueryScratch::slabs_in(forward.queries) + forward.bounds.packed_count;
  if (static_cast<double>(slabs) * forward.heads > std::numeric_limits<int>::max() / 2.0)
    throw Unsupported("the problem has too many queries for one backward pass");

  const ScoreTransform& transform = forward.transform;
  BackwardArguments arguments{.problem = problem,
                              .scratch = {.slabs = static_cast<int>(slabs)},
                              .splits = plan.splits,
                              .scale_log2 = (transform.is_capped ? transform.magnitude : transform.scale()) *
                                            std::numbers::log2e_v<float>};
  if (forward.heads == 0) return arguments;

  arguments.group = kernels::Divisor(forward.group());
  arguments.work = {.tiles_keys = true,
                    .tile_rows = shape.keys,
                    .heads = forward.kv_heads * plan.splits,
                    .section_rows = plan.steps_between_turns * plan.limits.multiprocessors * shape.queries *
                                    plan.splits / forward.group(),
                    .fewest_section_heads = shape.sums_queries ? plan.fewest_interleaved_heads : 1};
  // Reversed blocks run further apart, and what lies between them must fit the cache.
  constexpr int kLongestReversed = 32768;
  if (shape.sums_queries && forward.mask.limits_right() && !forward.mask.limits_left() &&
      forward.group() == 1 && (forward.bounds.is_packed() || forward.queries <= kLongestReversed)) {
    arguments.work.unreversed_units = plan.unreversed_blocks * plan.limits.nominal_multiprocessors;
  }
  if (!shape.sums_queries) {
    arguments.query_work = list_of_query_tiles(forward, kQueryGradientRows, plan.limits);
    arguments.query_schedule = {.tile_rows = kQueryGradientRows,
                                .blocks_per_split = ceil_div(forward.keys, shape.keys),
                                .block_keys = kernels::Divisor(shape.keys),
                                .group = arguments.group};
  }
  return arguments;
}

}  // namespace fullwarp::attn
