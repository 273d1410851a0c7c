#pragma once

#include "attention/cuda/kernels.hpp"
#include "attention/cuda/tile_table.hpp"
#include "kernels/element_type.cuh"

namespace fullwarp::attn {

/// Compiles `describe(element, choice)` for fp16, bf16 and each of a family's entries in a tile table, and
/// calls the one asked for.
template <const auto& kTable, KernelFamily kFamily, std::size_t kIndex = 0, class Describe>
gpu::Kernel instantiate(std::size_t index, DType dtype, Describe describe) {
  if constexpr (kIndex == kTable.size()) {
    return {};
  } else {
    using Choice = TileChoice<kTable, kIndex>;
    if constexpr (Choice::kTile.family == kFamily) {
      if (index == kIndex)
        return dtype == DType::fp16 ? describe(__half{}, Choice{}) : describe(__nv_bfloat16{}, Choice{});
    }
    return instantiate<kTable, kFamily, kIndex + 1>(index, dtype, describe);
  }
}

}  // namespace fullwarp::attn
