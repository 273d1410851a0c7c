#pragma once

#include "device/gpu/tensor_map.hpp"
#include "kernels/hopper/barrier.cuh"

namespace fullwarp::kernels {

/// The first row of a box in a tensor whose axes are batch, matrix, row and column.
/// What lies outside the tensor loads as zeros.
struct BoxOrigin {
  int batch;
  int matrix;
  int row;
};

__device__ __forceinline__ void prefetch_map(const gpu::TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

template <class T, int kRows, int kColumns>
__device__ __forceinline__ void load_async(SharedTile<T, kRows, kColumns> tile, const gpu::TensorMap& map,
                                           BoxOrigin origin, Barrier arrival) {
#pragma unroll
  for (int panel = 0; panel < tile.kPanels; ++panel) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(tile.address + panel * tile.kPanelBytes),
        "l"(&map), "r"(panel * tile.kPanelColumns), "r"(origin.row), "r"(origin.matrix), "r"(origin.batch),
        "r"(arrival.address)
        : "memory");
  }
}

/// Prefetches what a load of a `Tile` from `origin` would read.
template <class Tile>
__device__ __forceinline__ void prefetch_to_l2(const gpu::TensorMap& map, BoxOrigin origin) {
#pragma unroll
  for (int panel = 0; panel < Tile::kPanels; ++panel) {
    asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map),
                 "r"(panel * Tile::kPanelColumns), "r"(origin.row), "r"(origin.matrix), "r"(origin.batch)
                 : "memory");
  }
}

}  // namespace fullwarp::kernels
