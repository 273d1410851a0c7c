#pragma once

#include <cstdint>

namespace fullwarp::kernels {

/// One tick is 2^32 ns, or 4.3 s.
__device__ __forceinline__ std::uint32_t coarse_ticks() {
  std::uint32_t ticks;
  asm volatile("mov.u32 %0, %%globaltimer_hi;" : "=r"(ticks));
  return ticks;
}

/// Polls until `done()`. It ends the kernel with an error after about half a minute, so that a bug cannot
/// hang the GPU.
template <class Done>
__device__ __forceinline__ void poll_or_abort(Done done) {
  constexpr std::uint32_t kLimitTicks = 7;
  if (done()) return;
  const std::uint32_t start = coarse_ticks();
  while (!done()) {
    if (coarse_ticks() - start > kLimitTicks) __trap();
  }
}

}  // namespace fullwarp::kernels
