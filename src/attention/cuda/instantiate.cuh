#pragma once

#include <utility>

#include "attention/cuda/element_type.cuh"
#include "attention/cuda/kernels.hpp"
#include "attention/cuda/tile_table.hpp"

namespace fullwarp::attn {

/// Compiles `describe` for each of a family's entries in the tile table, and calls it for the one asked for.
template <KernelFamily kFamily, std::size_t kIndex = 0, class Describe>
gpu::Kernel describe_entry(std::size_t index, Describe describe) {
  if constexpr (kIndex == kTileTable.size()) {
    return {};
  } else {
    if constexpr (TileChoice<kIndex>::kTile.family == kFamily) {
      if (index == kIndex) return describe(TileChoice<kIndex>{});
    }
    return describe_entry<kFamily, kIndex + 1>(index, describe);
  }
}

}  // namespace fullwarp::attn
