#pragma once

#include "attention/cuda/tile_table.hpp"

namespace fullwarp::attn {

/// One compiled shape of the backward pass. A block owns some keys, and steps through the queries that see
/// them.
struct BackwardShape {
  KernelFamily family = KernelFamily::hopper;
  /// The widest heads that it takes.
  int dim = 0;
  int value_dim = 0;
  /// Keys a block, and queries a step.
  int keys = 0;
  int queries = 0;
  /// Whether the blocks add up dQ as they go. If not, a second kernel computes the scores again for it: with
  /// wide heads, that is faster than the additions.
  bool sums_queries = true;
};

/// The tiles of that second kernel.
inline constexpr int kQueryGradientRows = 128;

// The first entry that holds a problem runs it.
// clang-format off
inline constexpr auto kBackwardTable = std::to_array<BackwardShape>({
    // family               dim value keys queries sums
    {KernelFamily::hopper,  64,  64, 128, 128,    true},
    {KernelFamily::hopper, 128, 128, 128,  64,    true},
    {KernelFamily::hopper, 192, 128,  64,  64,    false},
    {KernelFamily::hopper, 256, 256,  64,  64,    false},
    {KernelFamily::mma,     64,  64, 128,  64,    true},
    {KernelFamily::mma,    128, 128, 128,  32,    true},
    {KernelFamily::mma,    256, 256,  64,  16,    true},
});
// clang-format on

}  // namespace fullwarp::attn
