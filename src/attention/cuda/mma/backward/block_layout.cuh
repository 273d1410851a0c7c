#pragma once

#include <algorithm>

#include "attention/cuda/backward/arguments.hpp"
#include "kernels/mma.cuh"
#include "kernels/warp_signal.cuh"

namespace fullwarp::attn::mma {

using namespace kernels;

/// What the warps need to know of a step. One warp works out many at once, which spares each the arithmetic
/// and the registers.
struct alignas(16) StepPlace {
  /// Of the queries, and of the gradient of their output.
  const void* rows[2];
  /// In the scratch.
  int index;
  /// From the step's first query to the end of the sequence.
  int rows_left;
  int turn;
  /// Whether another block adds to its dQ later.
  int is_passing;
  int is_masked;
  int first_row;
  int head;
};

/// How a block uses its threads and shared memory. Each pair of warps has its own keys: the value warp
/// computes the weights and dV, and the key warp dS and dK. With one sum each, both have registers for
/// their keys or values, and read less from shared memory.
template <class Element, class Choice>
struct MmaBackwardLayout {
  using T = Element;
  static constexpr int kDim = Choice::kTile.dim;
  static constexpr int kKeys = Choice::kTile.keys;
  static constexpr int kQueries = Choice::kTile.queries;
  static constexpr int kSlabs = kQueries / kSlabRows;
  static constexpr int kPairs = 4;
  static constexpr int kRoleThreads = kPairs * kWarpThreads;
  static constexpr int kThreads = 2 * kRoleThreads;
  static constexpr int kPairKeys = kKeys / kPairs;
  static constexpr int kFragments = kPairKeys / kFragmentRows;
  /// Whether a value warp has registers for its columns of all the keys, which dQ needs. Shared memory then
  /// has the keys only before the first step.
  static constexpr bool kHoldsKeyColumns = kDim == 64;

  using Keys = SharedTile<T, kKeys, kDim>;
  using Rows = SharedTile<T, kQueries, kDim>;
  /// dS, transposed, of two steps side by side.
  using Scores = SharedTile<T, kKeys, std::max(64, 2 * kQueries)>;
  static constexpr int kStatisticsBytes = kSlabs * sizeof(SlabStatistics);

  static constexpr int kScores = kHoldsKeyColumns ? 0 : Keys::kBytes;
  static constexpr int kRows = kScores + Scores::kBytes;
  static constexpr int kWeights = kRows + 4 * Rows::kBytes;
  static constexpr int kStatistics = kWeights + kKeys * kQueries * sizeof(float);
  static constexpr int kTile = kStatistics + 2 * kStatisticsBytes;
  static constexpr int kPlaces = kTile + SharedValue<KeyTile>::kBytes;
  static constexpr int kPlaceCount = 32;
  static constexpr int kSignals = kPlaces + kPlaceCount * sizeof(StepPlace);
  static constexpr int kSharedBytes = kSignals + kPairs * WarpSignal::kBytes;
  static_assert(kSharedBytes <= 99 * 1024, "capabilities 8.6, 8.9 and 12.0 give a block no more");

  static __device__ __forceinline__ SharedAddress at(int offset) { return dynamic_shared_memory() + offset; }
  static __device__ __forceinline__ Keys keys() { return {at(0)}; }
  static __device__ __forceinline__ Scores scores() { return {at(kScores)}; }
  /// The queries of a step, or the gradient of their output.
  static __device__ __forceinline__ Rows rows(int step, bool is_gradient) {
    return {at(kRows + ((step & 1) * 2 + (is_gradient ? 1 : 0)) * Rows::kBytes)};
  }
  /// Where a value warp passes on its weights in fp32, times the slope of any soft cap.
  static __device__ __forceinline__ float4* weights(int pair, int fragment, int slab) {
    return shared_pointer<float4>(
        at(kWeights + ((pair * kFragments + fragment) * kSlabs + slab) * Accumulator<kSlabRows>::kBytes));
  }
  static __device__ __forceinline__ SharedAddress statistics_address(int step) {
    return at(kStatistics + (step & 1) * kStatisticsBytes);
  }
  static __device__ __forceinline__ const SlabStatistics* statistics(int step) {
    return shared_pointer<const SlabStatistics>(statistics_address(step));
  }
  static __device__ __forceinline__ KeyTile& tile() { return *shared_pointer<KeyTile>(at(kTile)); }
  static __device__ __forceinline__ StepPlace& place(int step) {
    return shared_pointer<StepPlace>(at(kPlaces))[step & (kPlaceCount - 1)];
  }

  /// The two kinds of warp come from different places in the code, which `__syncthreads` forbids.
  static __device__ __forceinline__ void sync_block() { asm volatile("barrier.sync 0;" ::: "memory"); }
  /// A named barrier would do, but racecheck reports hazards unless all warps wait at equally many of those.
  static __device__ __forceinline__ WarpSignal weights_stored(int pair) {
    return {at(kSignals + pair * WarpSignal::kBytes)};
  }
};

}  // namespace fullwarp::attn::mma
