#pragma once

#include "attention/cuda/hopper/tile_source.cuh"

namespace fullwarp::attn::hopper {

/// A page of -1 lies outside the tensor, and so loads as zeros.
template <class Layout, class Slot>
__device__ __forceinline__ void load_pages(const KernelArguments& arguments, const gpu::TensorMap& map,
                                           const Tile& tile, int block, Slot slot, Barrier arrival) {
#pragma unroll 1
  for (int row = 0; row < Layout::kKeys; row += arguments.page_box_rows) {
    const RowIndex first = arguments.locate_page(tile, block * Layout::kKeys + row, arguments.page_box_rows);
    load_async(Slot{slot.address + row * kPanelRowBytes}, map, box_at(first), arrival);
  }
}

/// Loads the keys, or the values, of every tile of this block. `map` describes the source's tensor.
template <class Layout, bool kIsKeys, class BlockRing>
__device__ __forceinline__ void load_blocks(const KernelArguments& arguments, const KeyValueSource& source,
                                            const gpu::TensorMap& map, BlockRing ring) {
  // Early enough to choose and fetch the next tile, and no earlier, so that the blocks end together.
  constexpr int kRequestAhead = 3;
  TileSource<Layout, false> tiles(arguments);
  for (typename decltype(tiles)::Current current; tiles.next(current); tiles.release()) {
    const Tile& tile = current.whole();
    const int request_block = min(current.last_block, current.first_block + kRequestAhead);
    for (int block = current.last_block; block >= current.first_block; --block) {
      if (Layout::kGeneral && kIsKeys && block == request_block) Layout::tile_request().arrive();
      const BoxOrigin origin = box_at(
          source.rows_from(tile.sequence, tile.kv_head, current.key_block(block) * Layout::kKeys).first);
      ring.fill_unannounced([&](auto slot, Barrier arrival) {
        if constexpr (Layout::kGeneral && !kIsKeys) {
          if (rows_to_keep<Layout>(arguments, tile, block) < Layout::kKeys) {
            arrival = Layout::raw_values(ring.stage());
          } else {
            Layout::raw_values(ring.stage()).skip_phase(ring.parity());
          }
        }
        arrival.arrive_expecting(slot.kBytes);
        if (Layout::kGeneral && arguments.problem.pages.exists()) {
          load_pages<Layout>(arguments, map, tile, block, slot, arrival);
        } else {
          load_async(slot, map, origin, arrival);
        }
      });
    }
  }
  ring.drain();
}

template <class Layout>
__device__ __forceinline__ void load_queries(const KernelArguments& arguments, const gpu::TensorMap& map) {
  TileSource<Layout, false> tiles(arguments);
  typename decltype(tiles)::Current current;
  for (int done = 0; tiles.next(current); ++done, tiles.release()) {
    const Tile& tile = current.whole();
    const auto origin = [&](int consumer) {
      return box_at(tile.sequence.query_row(tile.head, tile.first_row + consumer * kWarpgroupRows));
    };
    // A single slot comes free only one step before it is needed again: too late to go to DRAM.
    for (int consumer = 0; !Layout::kSkipsMaxima && done > 0 && consumer < Layout::kConsumers; ++consumer) {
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
