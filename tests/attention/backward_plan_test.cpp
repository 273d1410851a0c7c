#include <rapidcheck.h>

#include <map>
#include <tuple>

#include "attention/cuda/backward/plan.hpp"
#include "base/units.hpp"
#include "support/expect.hpp"

namespace fullwarp::attn {
namespace {

int any_between(int least, int most) { return *rc::gen::resize(100, rc::gen::inRange(least, most + 1)); }

Problem any_dense_problem() {
  Problem problem{.dtype = DType::bf16,
                  .batch = any_between(1, 2),
                  .kv_heads = any_between(1, 3),
                  .queries = any_between(1, 700),
                  .keys = any_between(1, 700),
                  .dim = 64,
                  .value_dim = 64};
  problem.heads = problem.kv_heads * any_between(1, 3);
  if (any_between(0, 2) > 0) problem.mask.highest = any_between(-300, 300);
  if (any_between(0, 1) > 0) problem.mask.lowest = std::min(problem.mask.highest, 0) - any_between(0, 300);
  return problem;
}

struct Addition {
  int first_key, turn;
  bool is_last, is_reversed;
};

/// The blocks that add to each tile of dQ, in the order in which they start.
using Additions = std::map<std::tuple<int, int, int>, std::vector<Addition>>;

Additions additions_of(const Problem& problem, const BackwardPlan& plan) {
  const BackwardShape& shape = plan.shape();
  const BackwardArguments arguments = arguments_for({.forward = problem}, plan);
  Additions additions;
  KeyTile tile;
  for (int number = 0; arguments.locate(number, shape.keys, shape.queries, tile); ++number) {
    for (int done = 0; done < tile.steps; ++done) {
      const QueryStep step = arguments.step(tile, done, shape.queries);
      RC_ASSERT(step.head / problem.group() == tile.kv_head);
      additions[{tile.sequence.batch, step.head, step.first_row}].push_back(
          {tile.first_key, arguments.turn(tile, step, shape.keys, shape.queries), done >= tile.passing_steps,
           tile.is_reversed()});
    }
  }
  return additions;
}

// A turn out of this order would wait for a block that has not started, and perhaps never can.
TEST(BackwardPlan, BlocksTakeTheirTurnsInTheOrderInWhichTheyStart) {
  EXPECT_TRUE(rc::check([] {
    const Problem problem = any_dense_problem();
    const BackwardPlan plan{
        .shape_index = static_cast<std::size_t>(any_between(0, kBackwardTable.size() - 1)),
        .splits = any_between(1, 4),
        .limits = {.multiprocessors = any_between(1, 9), .l2_bytes = kMiB}};
    const BackwardShape& shape = plan.shape();
    Additions additions = additions_of(problem, plan);

    for (int matrix = 0; matrix < problem.batch * problem.heads; ++matrix) {
      for (int row = 0; row < problem.queries; row += shape.queries) {
        const int last_row = std::min(row + shape.queries, problem.queries) - 1;
        const int first_key = std::max(0, row + problem.mask.lowest);
        const int last_key = std::min(problem.keys - 1, last_row + problem.mask.highest);
        const auto& blocks = additions[{matrix / problem.heads, matrix % problem.heads, row}];
        const int first_block = first_key / shape.keys;
        RC_ASSERT(std::ssize(blocks) == (first_key > last_key ? 0 : last_key / shape.keys - first_block + 1));
        for (int turn = 0; turn < std::ssize(blocks); ++turn) {
          const Addition& own = blocks[turn];
          const int block = own.is_reversed ? last_key / shape.keys - turn : first_block + turn;
          RC_ASSERT(own.first_key == block * shape.keys);
          RC_ASSERT(own.turn == turn);
          RC_ASSERT(own.is_last == (turn + 1 == std::ssize(blocks)));
        }
      }
    }
  }));
}

TEST(BackwardPlan, StepsAreSplitOnlyForFewBlocksWhateverShareOfTheGpuIsLeft) {
  const auto splits = [](int batch, int multiprocessors) {
    const Problem problem{.batch = batch,
                          .heads = 8,
                          .kv_heads = 1,
                          .queries = 2048,
                          .keys = 2048,
                          .dim = 128,
                          .value_dim = 128};
    return make_backward_plan(problem, KernelFamily::hopper,
                              {.multiprocessors = multiprocessors, .nominal_multiprocessors = 132})
        .splits;
  };
  EXPECT_EQ(splits(1, 132), 8);
  EXPECT_EQ(splits(1, 16), 8);
  EXPECT_EQ(splits(32, 132), 1);
}

}  // namespace
}  // namespace fullwarp::attn
