#pragma once

#include <cstdint>

#include "attention/cuda/hopper/barrier.cuh"

namespace fullwarp::attn::hopper {

/// A queue of shared tiles from one loading thread to the warps that read them. Each side has its own
/// copy, and so its own position.
template <class Slot, int kStages>
class Ring {
 public:
  static constexpr int kTileBytes = kStages * Slot::kBytes;
  static constexpr int kBarrierBytes = 2 * kStages * Barrier::kBytes;

  __device__ __forceinline__ Ring(SharedAddress tiles, SharedAddress barriers)
      : tiles_(tiles), barriers_(barriers) {}

  __device__ __forceinline__ void initialise(int reading_warps) const {
    for (int stage = 0; stage < kStages; ++stage) {
      filled(stage).initialise(1);
      emptied(stage).initialise(reading_warps);
    }
  }

  [[nodiscard]] __device__ __forceinline__ Slot slot() const { return {tiles_ + stage_ * Slot::kBytes}; }

  /// The ring as it stands after `fills` slots, for a loader that serves several and keeps none.
  [[nodiscard]] __device__ __forceinline__ Ring after(int fills) const {
    Ring later = *this;
    later.stage_ = fills % kStages;
    later.parity_ = (fills / kStages) % 2;
    return later;
  }

  /// Loader: waits for a free slot, and calls `load(slot, barrier)` to start the copies into it.
  template <class Load>
  __device__ __forceinline__ void fill(Load load) {
    emptied(stage_).wait_or_abort(parity_ ^ 1);
    filled(stage_).arrive_expecting(Slot::kBytes);
    load(slot(), filled(stage_));
    advance();
  }

  /// Loader: outlives the readers, so that its time limit covers their waits too.
  __device__ __forceinline__ void drain() {
    for (int i = 0; i < kStages; ++i) {
      emptied(stage_).wait_or_abort(parity_ ^ 1);
      advance();
    }
  }

  __device__ __forceinline__ void wait() const { filled(stage_).wait(parity_); }

  __device__ __forceinline__ void release() {
    if (lane_index() == 0) emptied(stage_).arrive();
    advance();
  }

 private:
  [[nodiscard]] __device__ __forceinline__ Barrier filled(int stage) const {
    return {barriers_ + stage * Barrier::kBytes};
  }
  [[nodiscard]] __device__ __forceinline__ Barrier emptied(int stage) const {
    return filled(kStages + stage);
  }

  __device__ __forceinline__ void advance() {
    if (kStages == 1 || ++stage_ == kStages) {
      stage_ = 0;
      parity_ ^= 1;
    }
  }

  SharedAddress tiles_;
  SharedAddress barriers_;
  int stage_ = 0;
  std::uint32_t parity_ = 0;
};

}  // namespace fullwarp::attn::hopper
