#pragma once

#include "attention/cuda/backward/kernels.hpp"
#include "attention/cuda/backward/tile_table.hpp"
#include "attention/cuda/hopper/block_layout.cuh"

namespace fullwarp::attn::hopper {

constexpr int kBackwardThreads = 3 * kWarpgroupThreads;
constexpr int kBackwardConsumerWarps = 2 * kWarpgroupWarps;
constexpr int kBackwardProducerRegisters = 24;
constexpr int kBackwardConsumerRegisters = 240;

/// What the consumers are to do with a step's part of dQ.
struct QueryGradientNote {
  /// If theirs is the last part, they write so many rows of the result. Otherwise it is 0, and they stage the
  /// part.
  int rows;
  RowIndex first_row;
  /// If so, the staging buffer holds the sum of the earlier parts.
  int has_earlier;
};

/// The shared memory of a block that owns keys.
template <class T, class Choice>
struct BackwardLayout {
  static constexpr int kDim = Choice::kTile.dim;
  static constexpr int kValueDim = Choice::kTile.value_dim;
  static constexpr int kKeys = Choice::kTile.keys;
  static constexpr int kQueries = Choice::kTile.queries;
  static constexpr bool kSumsQueries = Choice::kTile.sums_queries;
  static constexpr int kSlabs = kQueries / kSlabRows;
  static constexpr int kQueryStages = kDim == 256 ? 2 : 3;
  static constexpr int kGradientStages = kDim == 256 || kDim == 64 ? 2 : 3;
  /// Threads that add up dQ, each in every other step: one would spend longer on its waits than a step takes.
  static constexpr int kAdders = kSumsQueries ? 2 : 0;

  using KeyRing = Ring<SharedTile<T, kKeys, kDim>, 1>;
  using ValueRing = Ring<SharedTile<T, kKeys, kValueDim>, 1>;
  using QueryRing = Ring<SharedTile<T, kQueries, kDim>, kQueryStages>;
  using GradientRing = Ring<SharedTile<T, kQueries, kValueDim>, kGradientStages>;
  using TileRing = Ring<SharedValue<KeyTile>, 2>;
  /// dS, transposed, where the block sums dQ.
  using ScoreTile = SharedTile<T, kKeys, kQueries>;
  /// Where it does not: the weights, on their way from one warpgroup to the other.
  using WeightRing = Ring<SharedValue<float4[kKeys * kQueries / 4]>, 2>;
  static constexpr int kStatisticsBytes = kSlabs * sizeof(SlabStatistics);

  static constexpr int kValues = KeyRing::kTileBytes;
  static constexpr int kQueryTiles = kValues + ValueRing::kTileBytes;
  static constexpr int kGradients = kQueryTiles + QueryRing::kTileBytes;
  static constexpr int kExchange = kGradients + GradientRing::kTileBytes;
  static constexpr int kStaging = kExchange + (kSumsQueries ? 2 * ScoreTile::kBytes : WeightRing::kTileBytes);
  static constexpr int kStatistics = kStaging + (kSumsQueries ? kQueries * kDim * sizeof(float) : 0);
  static constexpr int kTiles = kStatistics + kQueryStages * kStatisticsBytes;
  static constexpr int kNote = kTiles + TileRing::kTileBytes;
  static constexpr int kBarriers = kNote + SharedValue<QueryGradientNote>::kBytes;
  static constexpr int kBarrierStride = 64;
  static constexpr int kSharedBytes = kBarriers + 7 * kBarrierStride;
  static_assert(fits_multiprocessor(1, kSharedBytes) && QueryRing::kBarrierBytes <= kBarrierStride);

  static __device__ __forceinline__ KeyRing keys() { return {at(0), barriers(0)}; }
  static __device__ __forceinline__ ValueRing values() { return {at(kValues), barriers(1)}; }
  static __device__ __forceinline__ QueryRing queries() { return {at(kQueryTiles), barriers(2)}; }
  static __device__ __forceinline__ GradientRing gradients() { return {at(kGradients), barriers(3)}; }
  static __device__ __forceinline__ TileRing tiles() { return {at(kTiles), barriers(4)}; }
  static __device__ __forceinline__ WeightRing weights() { return {at(kExchange), barriers(5)}; }
  /// They travel with the queries.
  static __device__ __forceinline__ SharedAddress statistics(int stage) {
    return at(kStatistics + stage * kStatisticsBytes);
  }

  // Each of these barriers completes once a step.
  static __device__ __forceinline__ ScoreTile scores(unsigned step) {
    return {at(kExchange + (step & 1) * ScoreTile::kBytes)};
  }
  static __device__ __forceinline__ Barrier scores_written() { return single(0); }
  static __device__ __forceinline__ SharedAddress staging() { return at(kStaging); }
  static __device__ __forceinline__ SharedValue<QueryGradientNote> note() { return {at(kNote)}; }
  static __device__ __forceinline__ Barrier staging_ready() { return single(1); }
  static __device__ __forceinline__ Barrier staging_used() { return single(2); }
  static __device__ __forceinline__ Barrier staging_free() { return single(3); }

  static __device__ __forceinline__ void initialise() {
    keys().initialise(kSumsQueries ? kBackwardConsumerWarps : kWarpgroupWarps);
    values().initialise(kSumsQueries ? kBackwardConsumerWarps : kWarpgroupWarps);
    queries().initialise(kBackwardConsumerWarps);
    gradients().initialise(kBackwardConsumerWarps);
    tiles().initialise(kBackwardConsumerWarps + kAdders);
    weights().initialise(kWarpgroupWarps, kWarpgroupWarps);
    scores_written().initialise(kBackwardConsumerWarps);
    staging_ready().initialise(1);
    staging_used().initialise(kBackwardConsumerWarps);
    staging_free().initialise(1);
  }

 private:
  static __device__ __forceinline__ SharedAddress barriers(int index) {
    return at(kBarriers + index * kBarrierStride);
  }
  static __device__ __forceinline__ Barrier single(int index) {
    return {barriers(6) + index * Barrier::kBytes};
  }
};

}  // namespace fullwarp::attn::hopper
