#pragma once

#include <cstddef>

#include "attention/cuda/device_limits.hpp"
#include "attention/cuda/schedule.hpp"
#include "attention/cuda/tile_table.hpp"
#include "attention/cuda/work_list.hpp"

// How a problem is divided among a GPU's blocks. All of it is arithmetic, and runs without one.
namespace fullwarp::attn {

struct FlashPlan {
  /// In the tile table.
  std::size_t tile_index = 0;
  TileSchedule schedule;
  /// It has no memory yet.
  WorkList work;
  bool uses_work_list = false;

  [[nodiscard]] const TileShape& tile() const { return kTileTable.at(tile_index); }
};

/// Whether the entry is of the kind, and the narrowest, that can run the problem.
[[nodiscard]] bool suits(const TileShape& tile, const Problem& problem);

/// A list of tiles of queries, whose sections keep their keys and values in the cache.
[[nodiscard]] WorkList list_of_query_tiles(const Problem& problem, int tile_rows, const DeviceLimits& limits);

/// The most units that the list can have, whatever the bounds. Throws `Unsupported` if they are too many.
[[nodiscard]] int most_units(const Problem& problem, const WorkList& list);

/// The entry of the tile table that should finish soonest.
[[nodiscard]] std::size_t choose_tile(const Problem& problem, KernelFamily family,
                                      const DeviceLimits& limits);

[[nodiscard]] FlashPlan make_plan(const Problem& problem, std::size_t tile_index, const DeviceLimits& limits);
[[nodiscard]] FlashPlan make_plan(const Problem& problem, std::size_t tile_index, const DeviceLimits& limits,
                                  TileOrder order, int splits);

}  // namespace fullwarp::attn
