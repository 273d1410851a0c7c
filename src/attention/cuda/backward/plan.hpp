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

  [[nodiscard]] const BackwardShape& shape() const { return kBackwardTable.at(shape_index); }
};

[[nodiscard]] BackwardPlan make_backward_plan(const Problem& problem, KernelFamily family,
                                              const DeviceLimits& limits);

/// All but the memory. Throws `Unsupported` for a problem whose steps cannot be counted in 32 bits.
[[nodiscard]] BackwardArguments arguments_for(const BackwardProblem& problem, const BackwardPlan& plan);

}  // namespace fullwarp::attn
