#pragma once

#include <cstdint>

#include "attention/cuda/shared_tile.cuh"

namespace fullwarp::attn::hopper {

constexpr int kWarpgroupWarps = 4;
constexpr int kWarpgroupThreads = kWarpgroupWarps * kWarpThreads;

/// An mbarrier: it completes a phase when its arrivals, and the bytes that they announced, are in.
struct Barrier {
  static constexpr int kBytes = 8;

  SharedAddress address;

  __device__ __forceinline__ void initialise(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }

  __device__ __forceinline__ void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }

  __device__ __forceinline__ void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }

  /// For the tensor-core warps. They need no limit of their own: if they stall, so do the loaders.
  __device__ __forceinline__ void wait(std::uint32_t parity) const {
    while (!try_wait(parity)) {
    }
  }

  /// Ends the kernel with an error after about half a minute, so that a bug cannot hang the GPU.
  __device__ __forceinline__ void wait_or_abort(std::uint32_t parity) const {
    constexpr std::uint32_t kLimitTicks = 7;
    if (try_wait(parity)) return;
    const std::uint32_t start = coarse_ticks();
    while (!try_wait(parity)) {
      if (coarse_ticks() - start > kLimitTicks) __trap();
    }
  }

 private:
  [[nodiscard]] __device__ __forceinline__ bool try_wait(std::uint32_t parity) const {
    std::uint32_t complete;
    asm volatile(
        "{ .reg .pred done;\n"
        "mbarrier.try_wait.parity.shared::cta.b64 done, [%1], %2;\n"
        "selp.b32 %0, 1, 0, done; }"
        : "=r"(complete)
        : "r"(address), "r"(parity)
        : "memory");
    return complete != 0;
  }

  /// One tick is 2^32 ns, or 4.3 s.
  static __device__ __forceinline__ std::uint32_t coarse_ticks() {
    std::uint32_t ticks;
    asm volatile("mov.u32 %0, %%globaltimer_hi;" : "=r"(ticks));
    return ticks;
  }
};

/// Makes initialised barriers visible to the whole block and to the copy engine.
__device__ __forceinline__ void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  __syncthreads();
}

/// Passes the tensor cores round the warpgroups, so that one's softmax hides under another's products.
template <int kWarpgroups>
class Turns {
 public:
  __device__ __forceinline__ explicit Turns(int warpgroup) : warpgroup_(warpgroup) {
    if (warpgroup == kWarpgroups - 1) pass();
  }

  __device__ __forceinline__ void wait() const {
    if constexpr (kWarpgroups > 1) {
      asm volatile("bar.sync %0, %1;" ::"r"(kFirstId + warpgroup_), "n"(2 * kWarpgroupThreads) : "memory");
    }
  }

  __device__ __forceinline__ void pass() const {
    if constexpr (kWarpgroups > 1) {
      const int next = warpgroup_ == kWarpgroups - 1 ? 0 : warpgroup_ + 1;
      asm volatile("bar.arrive %0, %1;" ::"r"(kFirstId + next), "n"(2 * kWarpgroupThreads) : "memory");
    }
  }

 private:
  static constexpr int kFirstId = 1;  // __syncthreads has 0
  int warpgroup_;
};

/// True in one lane of the warp.
__device__ __forceinline__ bool elect_one() {
  std::uint32_t elected;
  asm volatile("{ .reg .pred one;\nelect.sync _|one, 0xffffffff;\nselp.b32 %0, 1, 0, one; }" : "=r"(elected));
  return elected != 0;
}

template <int kRegisters>
__device__ __forceinline__ void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
__device__ __forceinline__ void claim_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

}  // namespace fullwarp::attn::hopper
