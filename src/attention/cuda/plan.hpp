#pragma once

#include <cstddef>

#include "attention/cuda/schedule.hpp"
#include "attention/cuda/tile_table.hpp"

// How a problem is divided among a GPU's blocks. All of it is arithmetic, and runs without one.
namespace fullwarp::attn {

struct DeviceLimits {
  int multiprocessors = 0;
  std::size_t l2_bytes = 0;
};

struct FlashPlan {
  /// In the tile table.
  std::size_t tile_index = 0;
  TileSchedule schedule;

  [[nodiscard]] const TileShape& tile() const { return kTileTable.at(tile_index); }
};

/// The entry of the tile table that should finish soonest.
[[nodiscard]] std::size_t choose_tile(const Problem& problem, KernelFamily family,
                                      const DeviceLimits& limits);

[[nodiscard]] FlashPlan make_plan(const Problem& problem, std::size_t tile_index, const DeviceLimits& limits);
[[nodiscard]] FlashPlan make_plan(const Problem& problem, std::size_t tile_index, const DeviceLimits& limits,
                                  TileOrder order, int splits);

}  // namespace fullwarp::attn
