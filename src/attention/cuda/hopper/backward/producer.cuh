#pragma once

#include "attention/cuda/hopper/backward/block_layout.cuh"
#include "kernels/turn_counter.cuh"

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

/// Moves one step's part of dQ between the staging buffer and the sums, when it is this block's turn. The
/// first block stores its part and the last fetches the sum, so the sums need neither clearing nor
/// converting.
template <class Layout>
__device__ __forceinline__ void add_query_gradient(const BackwardArguments& arguments, const KeyTile& tile,
                                                   int done, int steps_before) {
  constexpr int kPanels = Layout::kDim / kWarpgroupRows;
  constexpr int kSlabBytes = Accumulator<kWarpgroupRows>::kBytes;
  const QueryScratch& scratch = arguments.scratch;
  const QueryStep step = arguments.step(tile, done, Layout::kQueries);
  const Contribution own = arguments.contribution(tile, step, Layout::kKeys, Layout::kQueries);
  const TurnCounter turns{scratch.turns + scratch.index(step.head, step.slab)};
  const int rows = tile.sequence.queries_from(step.first_row, Layout::kQueries).size();
  const int bytes = QueryScratch::slabs_in(rows) * kSlabBytes;
  const auto for_each_panel = [&](auto copy) {
    fence_global_copies();
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      const std::int64_t slab = std::int64_t{step.head * kPanels + panel} * scratch.slabs + step.slab;
      copy(scratch.sums + slab * (kSlabBytes / sizeof(float)),
           Layout::staging() + panel * Layout::kSlabs * kSlabBytes);
    }
  };

  const std::uint32_t parity = steps_before & 1;
  if (own.is_last) turns.wait_for(own.turn);
  Layout::staging_free().wait_or_abort(parity ^ 1);
  *Layout::note() = {.rows = own.is_last ? rows : 0,
                     .first_row = tile.sequence.query_row(step.head, step.first_row),
                     .has_earlier = own.turn > 0 ? 1 : 0};
  if (own.is_last && own.turn > 0) {
    Layout::staging_ready().arrive_expecting(kPanels * bytes);
    for_each_panel(
        [&](float* sums, SharedAddress staged) { load_async(staged, sums, bytes, Layout::staging_ready()); });
  } else {
    Layout::staging_ready().arrive();
  }
  if (!own.is_last) turns.wait_for(own.turn);
  Layout::staging_used().wait_or_abort(parity);
  if (own.is_last) {
    Layout::staging_free().arrive();
    return;
  }

  for_each_panel([&](float* sums, SharedAddress staged) {
    if (own.turn == 0) {
      store_async(sums, staged, bytes);
    } else {
      add_floats_async(sums, staged, bytes);
    }
  });
  await_stores_read();
  Layout::staging_free().arrive();
  await_stores();
  fence_global_copies();
  turns.finish(own.turn);
}

template <class Layout>
__device__ __forceinline__ void add_query_gradients(const BackwardArguments& arguments, int adder) {
  int steps_before = 0;
  for (auto tiles = Layout::tiles();; tiles.release_as_thread()) {
    tiles.wait();
    const KeyTile& tile = *tiles.slot();
    if (tile.steps < 0) return;
    for (int done = (adder ^ steps_before) & 1; done < tile.steps; done += Layout::kAdders)
      add_query_gradient<Layout>(arguments, tile, done, steps_before + done);
    steps_before = (steps_before + tile.steps) & 1;
  }
}

}  // namespace fullwarp::attn::hopper
