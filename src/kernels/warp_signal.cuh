#pragma once

#include <cstdint>

#include "kernels/shared_tile.cuh"
#include "kernels/time_limit.cuh"
#include "kernels/warp.cuh"

namespace fullwarp::kernels {

/// An mbarrier whose phases one warp completes for another, in instructions that capability 8.0 has.
struct WarpSignal {
  static constexpr int kBytes = 8;

  SharedAddress address;

  __device__ __forceinline__ void initialise() const {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "n"(kWarpThreads) : "memory");
  }

  /// For every lane of the warp.
  __device__ __forceinline__ void arrive() const {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address) : "memory");
  }

  __device__ __forceinline__ void wait_or_abort(std::uint32_t parity) const {
    poll_or_abort([&] {
      std::uint32_t complete;
      asm volatile(
          "{ .reg .pred done;\n"
          "mbarrier.test_wait.parity.shared.b64 done, [%1], %2;\n"
          "selp.b32 %0, 1, 0, done; }"
          : "=r"(complete)
          : "r"(address), "r"(parity)
          : "memory");
      return complete != 0;
    });
  }
};

}  // namespace fullwarp::kernels
