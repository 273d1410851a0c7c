#pragma once

#include <cstddef>

#include "attention/cuda/backward/arguments.hpp"
#include "attention/cuda/backward/tile_table.hpp"
#include "attention/cuda/device_limits.hpp"

namespace fullwarp::attn {

struct BackwardPlan {
  /// In the backward table.
  std::size_t shape_index = 0;
  /// Blocks that share the steps of one block of keys.
  int splits = 1;
  DeviceLimits limits;
  /// A block waits about this many steps for the one before it to add its part of dQ. Heads are interleaved
  /// so that the two start that far apart anyway.
  int steps_between_turns = 2;
  /// Blocks that start together cannot avoid that wait, so no head gets more than this share of them.
  int fewest_interleaved_heads = 8;
  /// Under a causal mask, blocks that start at their diagonals hardly wait at all. But the longest must then
  /// start last, so the last blocks, this many for each multiprocessor, go the usual way and end together.
  int unreversed_blocks = 1;

  [[nodiscard]] const BackwardShape& shape() const { return kBackwardTable.at(shape_index); }
};

[[nodiscard]] BackwardPlan make_backward_plan(const Problem& problem, KernelFamily family,
                                              const DeviceLimits& limits);

/// All but the memory. Throws `Unsupported` for a problem whose steps cannot be counted in 32 bits.
[[nodiscard]] BackwardArguments arguments_for(const BackwardProblem& problem, const BackwardPlan& plan);

}  // namespace fullwarp::attn
