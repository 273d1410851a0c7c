#pragma once

#include "attention/cuda/tile_table.hpp"
#include "kernels/hopper/ring.cuh"
#include "kernels/hopper/warpgroup.cuh"
#include "kernels/hopper/wgmma.cuh"

namespace fullwarp::attn::hopper {

using namespace kernels;

/// How a block uses its threads, registers and shared memory for `Choice::kTile`.
template <class T, class Choice>
struct HopperLayout {
  static constexpr int kDim = Choice::kTile.dim;
  static constexpr int kKeys = Choice::kTile.keys;
  static constexpr int kRows = Choice::kTile.rows;
  static constexpr int kConsumers = kRows / kWarpgroupRows;
  static constexpr int kResidentBlocks = Choice::kTile.resident_blocks;
  static constexpr bool kMaySplit = Choice::kTile.may_split;
  static constexpr int kPingPongConsumers = Choice::kTile.ping_pong ? kConsumers : 1;
  static constexpr int kThreads = (1 + kConsumers) * kWarpgroupThreads;

  // A block starts with an even share of the 64K registers; the producers then pass theirs to the consumers.
  // A thread's count is a multiple of 8.
  static constexpr int kStartRegisters = 65536 / (kResidentBlocks * kThreads) / 8 * 8;
  static constexpr bool kMovesRegisters = kStartRegisters < 240;
  static constexpr int kProducerRegisters = kConsumers == 3 ? 32 : 24;
  static constexpr int kConsumerRegisters =
      (kStartRegisters * (1 + kConsumers) - kProducerRegisters) / kConsumers / 8 * 8;

  using QueryTile = SharedTile<T, kWarpgroupRows, kDim>;
  using KeyTile = SharedTile<T, kKeys, kDim>;
  using QueryRing = Ring<QueryTile, 1>;
  using KeyRing = Ring<KeyTile, Choice::kTile.stages>;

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
