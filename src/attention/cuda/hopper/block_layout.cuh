#pragma once

#include "attention/cuda/hopper/ring.cuh"
#include "attention/cuda/hopper/wgmma.cuh"
#include "attention/cuda/tile_table.hpp"

namespace fullwarp::attn::hopper {

/// How a block spends its threads, registers and shared memory on `Choice::kTile`.
template <class Choice>
struct BlockLayout {
  static constexpr int kDim = Choice::kTile.dim;
  static constexpr int kKeys = Choice::kTile.keys;
  static constexpr int kRows = Choice::kTile.rows;
  static constexpr int kConsumers = kRows / kWarpgroupRows;
  static constexpr int kResidentBlocks = Choice::kTile.resident_blocks;
  static constexpr bool kMaySplit = Choice::kTile.may_split;
  static constexpr int kConsumersInTurns = Choice::kTile.takes_turns ? kConsumers : 1;
  static constexpr int kThreads = (1 + kConsumers) * kWarpgroupThreads;

  // A block starts with an even share of the 64K registers; the loaders then hand theirs over.
  // A thread's count is a multiple of 8.
  static constexpr int kStartRegisters = 65536 / (kResidentBlocks * kThreads) / 8 * 8;
  static constexpr bool kMovesRegisters = kStartRegisters < 240;
  static constexpr int kLoaderRegisters = kConsumers == 3 ? 32 : 24;
  static constexpr int kConsumerRegisters =
      (kStartRegisters * (1 + kConsumers) - kLoaderRegisters) / kConsumers / 8 * 8;

  using QueryRing = Ring<SharedTile<kWarpgroupRows, kDim>, 1>;
  using KeyRing = Ring<SharedTile<kKeys, kDim>, Choice::kTile.stages>;

  static constexpr int kTileBytes = 2 * KeyRing::kTileBytes + kConsumers * QueryRing::kTileBytes;
  static constexpr int kSharedBytes =
      kTileBytes + 2 * KeyRing::kBarrierBytes + kConsumers * QueryRing::kBarrierBytes;
  // A multiprocessor has 228 KiB, and the driver keeps 1 KiB for each block.
  static_assert(kResidentBlocks * (kSharedBytes + 1024) <= 228 * 1024);

  static __device__ __forceinline__ KeyRing keys() { return ring_after<KeyRing>(0, 0); }
  static __device__ __forceinline__ KeyRing values() { return ring_after<KeyRing>(1, 0); }
  static __device__ __forceinline__ QueryRing queries(int consumer) {
    return ring_after<QueryRing>(2, consumer);
  }

 private:
  template <class Result>
  static __device__ __forceinline__ Result ring_after(int key_rings, int query_rings) {
    const SharedAddress tiles = dynamic_shared_memory();
    const SharedAddress barriers = tiles + kTileBytes;
    return {tiles + key_rings * KeyRing::kTileBytes + query_rings * QueryRing::kTileBytes,
            barriers + key_rings * KeyRing::kBarrierBytes + query_rings * QueryRing::kBarrierBytes};
  }
};

}  // namespace fullwarp::attn::hopper
