#pragma once

#include <cstdint>

#include "kernels/shared_tile.cuh"
#include "kernels/time_limit.cuh"
#include "kernels/warp.cuh"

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

  /// In the place of every lane of a warp.
  __device__ __forceinline__ void arrive_for_warp() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0], %1;" ::"r"(address), "n"(kWarpThreads) : "memory");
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

  __device__ __forceinline__ void wait_or_abort(std::uint32_t parity) const {
    poll_or_abort([&] { return try_wait(parity); });
  }

  /// Completes a phase of one arrival that nobody needs. PTX demands a wait for every phase even so, and
  /// compute-sanitizer does not count a `try_wait` whose result is dropped.
  __device__ __forceinline__ void skip_phase(std::uint32_t parity) const {
    arrive();
    wait_or_abort(parity);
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
};

/// Makes initialised barriers visible to the whole block and to the copy engine.
__device__ __forceinline__ void fence_barrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  __syncthreads();
}

}  // namespace fullwarp::kernels
