#pragma once

#include <cstdint>

#include "kernels/hopper/bulk_copy.cuh"
#include "kernels/warp.cuh"

namespace fullwarp::kernels {

constexpr int kWarpgroupWarps = 4;
constexpr int kWarpgroupThreads = kWarpgroupWarps * kWarpThreads;

/// Makes warpgroups start their products in a fixed rotation, so that one's other work overlaps
/// another's products. With one warpgroup it does nothing.
template <int kWarpgroups>
class PingPong {
 public:
  __device__ __forceinline__ explicit PingPong(int warpgroup) : warpgroup_(warpgroup) {
    if (warpgroup == kWarpgroups - 1) signal_next();
  }

  __device__ __forceinline__ void wait() const {
    if constexpr (kWarpgroups > 1) {
      asm volatile("bar.sync %0, %1;" ::"r"(kFirstId + warpgroup_), "n"(2 * kWarpgroupThreads) : "memory");
    }
  }

  __device__ __forceinline__ void signal_next() const {
    if constexpr (kWarpgroups > 1) {
      const int next = warpgroup_ == kWarpgroups - 1 ? 0 : warpgroup_ + 1;
      asm volatile("bar.arrive %0, %1;" ::"r"(kFirstId + next), "n"(2 * kWarpgroupThreads) : "memory");
    }
  }

 private:
  static constexpr int kFirstId = 1;  // __syncthreads has 0
  int warpgroup_;
};

/// Makes the shared memory that a warpgroup has written ready for its products.
__device__ __forceinline__ void fence_warpgroup_stores() {
  constexpr int kFirstId = 8;  // past those of `PingPong`
  fence_shared_stores();
  asm volatile("bar.sync %0, %1;" ::"r"(kFirstId + static_cast<int>(threadIdx.x) / kWarpgroupThreads),
               "n"(kWarpgroupThreads)
               : "memory");
}

/// The same for two warpgroups, which then read what both have written. `kFromOneCall` promises that both
/// come here from the same place in the code, as `bar.sync` demands.
template <bool kFromOneCall = true>
__device__ __forceinline__ void fence_warpgroup_pair_stores() {
  constexpr int kId = 15;
  fence_shared_stores();
  if constexpr (kFromOneCall) {
    asm volatile("bar.sync %0, %1;" ::"n"(kId), "n"(2 * kWarpgroupThreads) : "memory");
  } else {
    asm volatile("barrier.sync %0, %1;" ::"n"(kId), "n"(2 * kWarpgroupThreads) : "memory");
  }
}

/// True in one lane of the warp.
__device__ __forceinline__ bool elect_one() {
  std::uint32_t elected;
  asm volatile("{ .reg .pred one;\nelect.sync _|one, 0xffffffff;\nselp.b32 %0, 1, 0, one; }" : "=r"(elected));
  return elected != 0;
}

template <int kRegisters>
__device__ __forceinline__ void decrease_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
__device__ __forceinline__ void increase_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

}  // namespace fullwarp::kernels
