#pragma once

#include <cstdint>

#include "attention/cuda/hopper/barrier.cuh"
#include "device/gpu/tensor_map.hpp"

namespace fullwarp::attn::hopper {

/// The first row of a box in a B,H,N,D tensor. What lies outside the tensor loads as zeros.
struct BoxOrigin {
  int batch;
  int head;
  int row;
};

__device__ __forceinline__ void prefetch_map(const gpu::TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

template <int kRows, int kColumns>
__device__ __forceinline__ void load_async(SharedTile<kRows, kColumns> tile, const gpu::TensorMap& map,
                                           BoxOrigin origin, Barrier arrival) {
#pragma unroll
  for (int panel = 0; panel < tile.kPanels; ++panel) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(tile.address + panel * tile.kPanelBytes),
        "l"(&map), "r"(panel * kPanelColumns), "r"(origin.row), "r"(origin.head), "r"(origin.batch),
        "r"(arrival.address)
        : "memory");
  }
}

template <int kColumns>
__device__ __forceinline__ void prefetch_to_l2(const gpu::TensorMap& map, BoxOrigin origin) {
#pragma unroll
  for (int column = 0; column < kColumns; column += kPanelColumns) {
    asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map),
                 "r"(column), "r"(origin.row), "r"(origin.head), "r"(origin.batch)
                 : "memory");
  }
}

}  // namespace fullwarp::attn::hopper
