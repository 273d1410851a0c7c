#pragma once

#include "attention/cuda/hopper/backward/block_layout.cuh"

namespace fullwarp::attn::hopper {

/// Takes blocks of keys from the work list, and loads them and their steps. A tile with a negative count of
/// steps tells the other warps to stop.
template <class Layout>
__device__ __forceinline__ void load_key_tiles(const BackwardArguments& arguments, const BackwardMaps& maps) {
  auto queries = Layout::queries();
  auto gradients = Layout::gradients();
  auto tiles = Layout::tiles();
  int loaded = 0;
  while (true) {
    const KeyTile& tile = *tiles.slot();
    tiles.write([&](SharedValue<KeyTile> slot) {
      const int number = atomicAdd(&arguments.work.totals->claimed, 1);
      if (!arguments.locate(number, Layout::kKeys, Layout::kQueries, *slot)) slot->steps = -1;
    });
    if (tile.steps < 0) break;
    if (tile.steps == 0) continue;

    const auto key_origin = [&] { return box_at(tile.sequence.key_row(tile.kv_head, tile.first_key)); };
    // Their slots come free only as the last tile ends: too late to go to DRAM.
    prefetch_to_l2<decltype(Layout::keys().slot())>(maps.inputs.k, key_origin());
    prefetch_to_l2<decltype(Layout::values().slot())>(maps.inputs.v, key_origin());
    for (int done = 0; done < tile.steps; ++done) {
      const QueryStep step = arguments.step(tile, done, Layout::kQueries);
      const BoxOrigin origin = box_at(tile.sequence.query_row(step.head, step.first_row));
      gradients.fill([&](auto slot, Barrier arrival) { load_async(slot, maps.d_out, origin, arrival); });
      queries.fill(
          [&](auto slot, Barrier arrival) {
            load_async(slot, maps.inputs.q, origin, arrival);
            load_async(Layout::statistics(queries.stage()),
                       arguments.scratch.statistics + arguments.scratch.index(step.head, step.slab),
                       Layout::kStatisticsBytes, arrival);
          },
          Layout::kStatisticsBytes);
      if (done > 0) continue;
      Layout::values().after(loaded).fill(
          [&](auto slot, Barrier arrival) { load_async(slot, maps.inputs.v, key_origin(), arrival); });
      Layout::keys().after(loaded).fill(
          [&](auto slot, Barrier arrival) { load_async(slot, maps.inputs.k, key_origin(), arrival); });
      ++loaded;
    }
  }
  queries.drain();
  Layout::keys().after(loaded).drain();
}

/// The fence may be anywhere between the stores and the product. It takes hundreds of cycles, which the
/// consumers cannot spare.
template <class Layout>
__device__ __forceinline__ void fence_score_gradients() {
  std::uint32_t parity = 0;
  for (auto tiles = Layout::tiles();; tiles.release_as_thread()) {
    tiles.wait();
    const int steps = tiles.slot()->steps;
    if (steps < 0) return;
    for (int done = 0; done < steps; ++done, parity ^= 1) {
      Layout::scores_written().wait_or_abort(parity);
      fence_shared_stores();
      Layout::scores_fenced().arrive();
    }
  }
}

}  // namespace fullwarp::attn::hopper
