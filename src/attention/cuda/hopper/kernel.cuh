#pragma once

#include "attention/cuda/hopper/consumer.cuh"
#include "attention/cuda/hopper/tma.cuh"
#include "attention/cuda/kernels.hpp"

namespace fullwarp::attn::hopper {

/// Streams the keys, or the values, of every tile of this block.
template <class Layout>
__device__ __forceinline__ void load_blocks(const KernelArguments& arguments, const gpu::TensorMap& map,
                                            typename Layout::KeyRing ring) {
  TileCursor cursor(arguments.problem, arguments.schedule, static_cast<int>(blockIdx.x));
  for (Tile tile; cursor.next(tile);) {
    for (int block = tile.last_block; block >= tile.first_block; --block) {
      ring.fill([&](auto slot, Barrier arrival) {
        load_async(slot, map, {tile.batch, tile.kv_head, block * Layout::kKeys}, arrival);
      });
    }
  }
  ring.drain();
}

template <class Layout>
__device__ __forceinline__ void load_queries(const KernelArguments& arguments, const gpu::TensorMap& map) {
  TileCursor cursor(arguments.problem, arguments.schedule, static_cast<int>(blockIdx.x));
  Tile tile;
  for (int done = 0; cursor.next(tile); ++done) {
    const auto origin = [&](int consumer) {
      return BoxOrigin{tile.batch, tile.head, tile.first_row + consumer * kWarpgroupRows};
    };
    // A slot comes free only one step before it is needed again: too late to go to DRAM.
    for (int consumer = 0; done > 0 && consumer < Layout::kConsumers; ++consumer) {
      prefetch_to_l2<Layout::kDim>(map, origin(consumer));
    }
#pragma unroll 1
    for (int consumer = 0; consumer < Layout::kConsumers; ++consumer) {
      Layout::queries(consumer).after(done).fill(
          [&](auto slot, Barrier arrival) { load_async(slot, map, origin(consumer), arrival); });
    }
  }
}

/// A persistent block: one warpgroup loads, with a warp each for keys, values and queries, and the
/// others compute.
template <class T, class Layout>
__global__ void __launch_bounds__(Layout::kThreads, Layout::kResidentBlocks)
    flash_kernel(const __grid_constant__ KernelArguments arguments, const __grid_constant__ TensorMaps maps) {
  const int warp = warp_index();
  if (threadIdx.x == 0) {
    prefetch_map(maps.q);
    prefetch_map(maps.k);
    prefetch_map(maps.v);
    Layout::keys().initialise(Layout::kConsumers * kWarpgroupWarps);
    Layout::values().initialise(Layout::kConsumers * kWarpgroupWarps);
    for (int consumer = 0; consumer < Layout::kConsumers; ++consumer) {
      Layout::queries(consumer).initialise(kWarpgroupWarps);
    }
  }
  publish_barriers();

  if (warp < kWarpgroupWarps) {
    if constexpr (Layout::kMovesRegisters) give_up_registers<Layout::kLoaderRegisters>();
    if (!elect_one()) return;
    if (warp == 0) load_queries<Layout>(arguments, maps.q);
    if (warp == 1) load_blocks<Layout>(arguments, maps.k, Layout::keys());
    if (warp == 2) load_blocks<Layout>(arguments, maps.v, Layout::values());
  } else {
    if constexpr (Layout::kMovesRegisters) claim_registers<Layout::kConsumerRegisters>();
    Consumer<T, Layout>(arguments, warp - kWarpgroupWarps).run();
  }
}

template <class T, class Choice>
gpu::Kernel describe_kernel() {
  using Layout = BlockLayout<Choice>;
  return {.function = reinterpret_cast<const void*>(&flash_kernel<T, Layout>),
          .threads = Layout::kThreads,
          .shared_bytes = Layout::kSharedBytes};
}

}  // namespace fullwarp::attn::hopper
