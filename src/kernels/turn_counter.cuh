#pragma once

#include "kernels/time_limit.cuh"

namespace fullwarp::kernels {

/// A counter in global memory that lets blocks update something in a fixed order. Turns count from 0.
struct TurnCounter {
  int* finished;

  [[nodiscard]] __device__ __forceinline__ bool is_at(int turn) const {
    int seen;
    asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(seen) : "l"(finished) : "memory");
    return seen == turn;
  }

  __device__ __forceinline__ void wait_for(int turn) const {
    if (turn > 0) poll_or_abort([&] { return is_at(turn); });
  }

  __device__ __forceinline__ void finish(int turn) const {
    asm volatile("st.release.gpu.global.s32 [%0], %1;" ::"l"(finished), "r"(turn + 1) : "memory");
  }
};

}  // namespace fullwarp::kernels
