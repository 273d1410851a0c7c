#pragma once

#include <cstddef>

#include "attention/cuda/kernel_arguments.hpp"
#include "attention/cuda/tile_table.hpp"

// How a problem is laid over a GPU. All of it is arithmetic, and runs without one.
namespace fullwarp::attn {

struct DeviceLimits {
  int multiprocessors = 0;
  std::size_t l2_bytes = 0;
};

struct Plan {
  TileShape tile;
  Schedule schedule;
};

/// The entry of the tile table that should finish soonest.
[[nodiscard]] std::size_t choose_tile(const Problem& problem, KernelFamily family,
                                      const DeviceLimits& limits);

[[nodiscard]] Plan make_plan(const Problem& problem, const TileShape& tile, const DeviceLimits& limits);
[[nodiscard]] Plan make_plan(const Problem& problem, const TileShape& tile, const DeviceLimits& limits,
                             TileOrder order, int splits);

[[nodiscard]] ScoreScale score_scale(float scale);

}  // namespace fullwarp::attn
