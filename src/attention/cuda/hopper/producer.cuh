#pragma once

#include "attention/cuda/hopper/block_layout.cuh"
#include "attention/cuda/kernel_arguments.hpp"
#include "kernels/hopper/tma.cuh"

namespace fullwarp::attn::hopper {

__device__ __forceinline__ BoxOrigin box_at(RowIndex first) { return {first.batch, first.head, first.row}; }

/// Loads the keys, or the values, of every tile of this block. `map` describes the source's tensor.
template <class Layout>
__device__ __forceinline__ void load_blocks(const KernelArguments& arguments, const KeyValueSource& source,
                                            const gpu::TensorMap& map, typename Layout::KeyRing ring) {
  TileCursor cursor(arguments.problem, arguments.schedule, static_cast<int>(blockIdx.x));
  for (Tile tile; cursor.next(tile);) {
    const Sequence sequence = arguments.problem.dense_sequence(tile.batch);
    for (int block = tile.last_block; block >= tile.first_block; --block) {
      ring.fill([&](auto slot, Barrier arrival) {
        const auto rows = source.rows_from(sequence, tile.kv_head, block * Layout::kKeys);
        load_async(slot, map, box_at(rows.first), arrival);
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
    const Sequence sequence = arguments.problem.dense_sequence(tile.batch);
    const auto origin = [&](int consumer) {
      return box_at(sequence.query_row(tile.head, tile.first_row + consumer * kWarpgroupRows));
    };
    // A slot comes free only one step before it is needed again: too late to go to DRAM.
    for (int consumer = 0; done > 0 && consumer < Layout::kConsumers; ++consumer) {
      prefetch_to_l2<typename Layout::QueryTile>(map, origin(consumer));
    }
#pragma unroll 1
    for (int consumer = 0; consumer < Layout::kConsumers; ++consumer) {
      Layout::queries(consumer).after(done).fill(
          [&](auto slot, Barrier arrival) { load_async(slot, map, origin(consumer), arrival); });
    }
  }
}

}  // namespace fullwarp::attn::hopper
