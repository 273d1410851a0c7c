#pragma once

#include <cstdint>

#include "kernels/shared_tile.cuh"

namespace fullwarp::kernels {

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

  /// For consumers. They need no time limit of their own: if they stall, so do the producers.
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
__device__ __forceinline__ void fence_barrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  __syncthreads();
}

}  // namespace fullwarp::kernels
