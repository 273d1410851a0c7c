#pragma once

#include "attention/cuda/hopper/backward/block_layout.cuh"
#include "kernels/turn_counter.cuh"

// Two warps move dQ between the staging buffers and the sums, when it is their block's turn. The first block
// stores its part and the last fetches the sum, so the sums need neither clearing nor converting.
namespace fullwarp::attn::hopper {

/// An adder's share of one step: both consumers' halves, or one.
template <class Layout>
class Addition {
 public:
  __device__ __forceinline__ Addition(const BackwardArguments& arguments, const KeyTile& tile, int done,
                                      int adder)
      : scratch_(arguments.scratch), first_half_(Layout::kCutsColumns ? 0 : adder) {
    const QueryStep step = arguments.step(tile, done, Layout::kQueries);
    const int slabs = QueryScratch::slabs_in(tile.sequence.queries - step.first_row);
    slab_ = scratch_.index(kHalves * step.head, step.slab) + first_half_ * kWarpgroupWarps;
    counter_ = 2 * scratch_.index(step.head, step.slab) + first_half_;
    bytes_ = min(slabs - first_half_ * kWarpgroupWarps, kWarpgroupWarps) * Staging::kSlabBytes;
    turn_ = arguments.turn(tile, step, Layout::kKeys, Layout::kQueries);
  }

  __device__ __forceinline__ void pass_on(std::uint32_t parity) const {
    wait_for_turn();
    for_each_half(parity, [&](const Staging& staging, float* sums) {
      staging.fetched.skip_phase(parity);
      staging.used.wait_or_abort(parity);
      fence_shared_stores();
      if (bytes_ > 0 && turn_ == 0) store_async(sums, staging.buffer, bytes_);
      if (bytes_ > 0 && turn_ > 0) add_floats_async(sums, staging.buffer, bytes_);
      await_stores_read();
      staging.free.arrive();
    });
    await_stores();
    TurnCounter{scratch_.turns + counter_}.finish(turn_);
  }

  /// Stages the sum of the earlier parts, for the consumers to write the result.
  __device__ __forceinline__ void fetch(std::uint32_t parity, int rows, RowIndex first_row) const {
    wait_for_turn();
    for_each_half(parity, [&](const Staging& staging, const float* sums) {
      // Another lane has waited for this, behind a `__syncwarp` that racecheck may miss.
      staging.used.wait_or_abort(parity ^ 1);
      *staging.note = {rows, first_row, turn_ > 0 ? 1 : 0};
      if (bytes_ > 0 && turn_ > 0) {
        staging.fetched.arrive_expecting(bytes_);
        load_async(staging.buffer, sums, bytes_, staging.fetched);
      } else {
        staging.fetched.arrive();
      }
    });
#pragma unroll
    for (int half = first_half_; half < first_half_ + kHalves; ++half) {
      Layout::staging(half).used.wait_or_abort(parity);
      Layout::staging(half).free.arrive();
    }
  }

 private:
  static constexpr int kHalves = Layout::kCutsColumns ? 2 : 1;

  __device__ __forceinline__ void wait_for_turn() const {
    TurnCounter{scratch_.turns + counter_}.wait_for(turn_);
    fence_global_copies();
  }

  /// Calls `use(staging, sums)` once the step before has left the buffer.
  template <class Use>
  __device__ __forceinline__ void for_each_half(std::uint32_t parity, Use use) const {
#pragma unroll
    for (int panel = 0; panel < kHalves; ++panel) {
      const Staging staging = Layout::staging(first_half_ + panel);
      staging.free.wait_or_abort(parity ^ 1);
      use(staging,
          scratch_.sums + std::int64_t{scratch_.index(panel, slab_)} * (Staging::kSlabBytes / sizeof(float)));
    }
  }

  const QueryScratch& scratch_;
  int first_half_, slab_, counter_, bytes_, turn_;
};

/// The waits for memory would fill a whole step of one warp. With a half each, the next block can follow
/// sooner; with every other step each, they wait less, which the shorter steps of wider heads need.
/// The lanes work out a step each, all at once, and then take turns.
template <class Layout>
__device__ __forceinline__ void add_query_gradients(const BackwardArguments& arguments, int adder) {
  constexpr int kStride = Layout::kCutsColumns ? Layout::kAdders : 1;
  int steps_before = 0;
  for (unsigned count = 0;; ++count) {
    const auto tiles = [&] { return Layout::tiles().after(count); };
    tiles().wait();
    const KeyTile& tile = *tiles().slot();
    const int steps = uniform(tile.steps);
    const int passing_steps = uniform(tile.passing_steps);
    if (steps < 0) return;
    for (int done = (adder ^ steps_before) & (kStride - 1); done < steps;) {
      const int own = done + lane_index() * kStride;
      const Addition<Layout> addition(arguments, tile, min(own, steps - 1), adder);
      for (const int end = min(done + kWarpThreads * kStride, steps); done < end; done += kStride) {
        const std::uint32_t parity = (steps_before + done) & 1;
        if (done == own && done < passing_steps) {
          addition.pass_on(parity);
        } else if (done == own) {
          const QueryStep step = arguments.step(tile, done, Layout::kQueries);
          addition.fetch(parity, tile.sequence.queries - step.first_row,
                         tile.sequence.query_row(step.head, step.first_row));
        }
        __syncwarp();
      }
    }
    steps_before = (steps_before + steps) & 1;
    tiles().release_as_warp();
  }
}

}  // namespace fullwarp::attn::hopper
