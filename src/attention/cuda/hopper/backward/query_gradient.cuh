#pragma once

#include "attention/cuda/backward/score_gradient.cuh"
#include "attention/cuda/backward/store_gradient.cuh"
#include "attention/cuda/hopper/backward/block_layout.cuh"

// dQ for wide heads. As in the forward pass, a block owns queries and steps through their keys.
namespace fullwarp::attn::hopper {

struct QueryGradientTile : Tile {
  /// Of its first row, in the scratch.
  int slab = 0;
};

template <class T, class Choice>
struct QueryGradientLayout {
  static constexpr int kDim = Choice::kTile.dim;
  static constexpr int kValueDim = Choice::kTile.value_dim;
  static constexpr int kKeys = Choice::kTile.keys;
  static constexpr int kConsumers = kQueryGradientRows / kWarpgroupRows;
  static_assert(Choice::kTile.queries == kWarpgroupRows, "it shares the other kernel's tensor maps");

  using QueryTile = SharedTile<T, kWarpgroupRows, kDim>;
  using GradientTile = SharedTile<T, kWarpgroupRows, kValueDim>;
  /// A consumer's rows.
  struct Rows {
    static constexpr int kBytes = QueryTile::kBytes + GradientTile::kBytes;
    SharedAddress address;

    [[nodiscard]] __device__ __forceinline__ QueryTile queries() const { return {address}; }
    [[nodiscard]] __device__ __forceinline__ GradientTile gradients() const {
      return {address + QueryTile::kBytes};
    }
  };

  using RowRing = Ring<Rows, 1>;
  using KeyRing = Ring<SharedTile<T, kKeys, kDim>, kDim == 256 ? 2 : 3>;
  using ValueRing = Ring<SharedTile<T, kKeys, kValueDim>, kDim == 256 ? 1 : 3>;
  using TileRing = Ring<SharedValue<QueryGradientTile>, 2>;

  static constexpr int kValues = KeyRing::kTileBytes;
  static constexpr int kRows = kValues + ValueRing::kTileBytes;
  static constexpr int kTiles = kRows + kConsumers * RowRing::kTileBytes;
  static constexpr int kBarriers = kTiles + TileRing::kTileBytes;
  static constexpr int kBarrierStride = 64;
  static constexpr int kSharedBytes = kBarriers + (3 + kConsumers) * kBarrierStride;
  static_assert(fits_multiprocessor(1, kSharedBytes) && KeyRing::kBarrierBytes <= kBarrierStride);

  static __device__ __forceinline__ KeyRing keys() { return {at(0), barriers(0)}; }
  static __device__ __forceinline__ ValueRing values() { return {at(kValues), barriers(1)}; }
  static __device__ __forceinline__ TileRing tiles() { return {at(kTiles), barriers(2)}; }
  static __device__ __forceinline__ RowRing rows(int consumer) {
    return {at(kRows + consumer * RowRing::kTileBytes), barriers(3 + consumer)};
  }

  static __device__ __forceinline__ void initialise() {
    keys().initialise(kBackwardConsumerWarps);
    values().initialise(kBackwardConsumerWarps);
    tiles().initialise(kBackwardConsumerWarps);
    for (int consumer = 0; consumer < kConsumers; ++consumer) rows(consumer).initialise(kWarpgroupWarps);
  }

 private:
  static __device__ __forceinline__ SharedAddress barriers(int index) {
    return at(kBarriers + index * kBarrierStride);
  }
};

/// A tile whose last block is negative tells the consumers to stop.
__device__ __forceinline__ void claim_query_tile(const BackwardArguments& arguments,
                                                 QueryGradientTile& tile) {
  const Problem& problem = arguments.problem.forward;
  WorkUnit unit;
  if (!arguments.query_work.locate(problem, atomicAdd(&arguments.query_work.totals->claimed, 1), unit)) {
    tile.last_block = -1;
    return;
  }
  const int slab = QueryScratch::first_slab(problem, unit.sequence_index, unit.sequence.first_query) +
                   unit.tile * (kQueryGradientRows / kSlabRows);
  tile = {make_tile(arguments.query_schedule, problem.mask, unit.sequence, unit.head, unit.tile),
          arguments.scratch.index(unit.head, slab)};
}

template <class Layout>
__device__ __forceinline__ void load_query_tiles(const BackwardArguments& arguments,
                                                 const BackwardMaps& maps) {
  auto keys = Layout::keys();
  auto values = Layout::values();
  for (int done = 0;; ++done) {
    auto tiles = Layout::tiles().after(done);
    const Tile& tile = *tiles.slot();
    tiles.write([&](auto slot) { claim_query_tile(arguments, *slot); });
    if (tile.last_block < 0) break;

    const auto row_origin = [&](int consumer) {
      return box_at(tile.sequence.query_row(tile.head, tile.first_row + consumer * kWarpgroupRows));
    };
    for (int consumer = 0; consumer < Layout::kConsumers; ++consumer) {
      prefetch_to_l2<typename Layout::QueryTile>(maps.inputs.q, row_origin(consumer));
      prefetch_to_l2<typename Layout::GradientTile>(maps.d_out, row_origin(consumer));
    }
    for (int block = tile.last_block; block >= tile.first_block; --block) {
      const BoxOrigin origin = box_at(tile.sequence.key_row(tile.kv_head, block * Layout::kKeys));
      keys.fill([&](auto slot, Barrier arrival) { load_async(slot, maps.inputs.k, origin, arrival); });
      values.fill([&](auto slot, Barrier arrival) { load_async(slot, maps.inputs.v, origin, arrival); });
#pragma unroll 1
      for (int consumer = 0; block == tile.last_block && consumer < Layout::kConsumers; ++consumer) {
        Layout::rows(consumer).after(done).fill([&](auto slot, Barrier arrival) {
          load_async(slot.queries(), maps.inputs.q, row_origin(consumer), arrival);
          load_async(slot.gradients(), maps.d_out, row_origin(consumer), arrival);
        });
      }
    }
  }
  keys.drain();
}

template <class T, class Layout>
class QueryGradientConsumer {
 public:
  __device__ __forceinline__ QueryGradientConsumer(const BackwardArguments& arguments, int warp)
      : arguments_(arguments), warp_(warp), rows_(Layout::rows(warp / kWarpgroupWarps)) {}

  __device__ __forceinline__ void run() {
    const BackwardProblem& problem = arguments_.problem;
    for (auto tiles = Layout::tiles();; tiles.release_as_warp()) {
      tiles.wait();
      const QueryGradientTile& tile = *tiles.slot();
      const int first_block = uniform(tile.first_block);
      const int last_block = uniform(tile.last_block);
      if (last_block < 0) return;

      begin_tile(tile);
      for (int block = last_block; block >= first_block; --block) step(tile, block, block == first_block);
      const int first_row = tile.first_row + warp_ * kFragmentRows;
      store_rows(problem.d_q.row<T>(tile.sequence.query_row(tile.head, first_row)), problem.d_q.row_stride,
                 tile.sequence.queries - first_row, problem.forward.dim, d_queries_,
                 problem.forward.transform.scale());
    }
  }

 private:
  __device__ __forceinline__ void begin_tile(const QueryGradientTile& tile) {
    const int first_row = tile.first_row + warp_ * kFragmentRows;
    modifier_ = {arguments_.problem.forward, tile.sequence, first_row};
    const SlabStatistics& statistics =
        arguments_.scratch.statistics[tile.slab + (first_row < tile.sequence.queries ? warp_ : 0)];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      log2_sum_[half] = statistics.log2_sum[SlabStatistics::position(lane_row(half))];
      minus_delta_[half] = statistics.minus_delta[SlabStatistics::position(lane_row(half))];
    }
    d_queries_.clear();
    rows_.wait();

    // A gradient of zero would not cancel a NaN in the keys past the sequence.
    const int keys = uniform(tile.sequence.keys - tile.last_block * Layout::kKeys);
    if (keys >= Layout::kKeys) return;
    keys_.wait();
    keys_.slot().template clear_from<kBackwardConsumerThreads>(keys);
    fence_warpgroup_pair_stores();
  }

  __device__ __forceinline__ void step(const Tile& tile, int block, bool is_last) {
    const Problem& problem = arguments_.problem.forward;
    Accumulator<Layout::kKeys> scores;
    Accumulator<Layout::kKeys> d_weights;
    keys_.wait();
    multiply_async(scores, rows_.slot().queries(), keys_.slot());
    values_.wait();
    multiply_async(d_weights, rows_.slot().gradients(), values_.slot());
    await<1>(scores);
    with_cap(arguments_, [&](auto capped) {
      if constexpr (capped.value) apply_cap(scores, problem.transform);
#pragma unroll
      for (int i = 0; i < scores.kSize; ++i) {
        const float score = scores.values[i];
        scores.values[i] =
            exp2_approximate(fmaf(score, arguments_.scale_log2, -log2_sum_[scores.half_of(i)]));
        if constexpr (capped.value) scores.values[i] *= fmaf(-score, score, 1);
      }
    });
    await<0>(d_weights);
    values_.release();
    if (is_last) rows_.release();

#pragma unroll
    for (int i = 0; i < scores.kSize; ++i)
      scores.values[i] *= d_weights.values[i] + minus_delta_[scores.half_of(i)];
    if (modifier_.changes(block, Layout::kKeys)) modifier_.mask(scores, problem, tile.sequence, block, 0);
    LeftOperand<T, Layout::kKeys> d_scores;
    narrow(d_scores, scores);
    accumulate_async(d_queries_, d_scores, keys_.slot());
    await<0>(d_queries_);
    keys_.release();
  }

  const BackwardArguments& arguments_;
  int warp_;
  typename Layout::RowRing rows_;
  typename Layout::KeyRing keys_ = Layout::keys();
  typename Layout::ValueRing values_ = Layout::values();
  ScoreModifier<true> modifier_;
  float log2_sum_[2], minus_delta_[2];
  Accumulator<Layout::kDim> d_queries_;
};

}  // namespace fullwarp::attn::hopper
