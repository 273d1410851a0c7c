#include <cstddef>

#include "device/gpu/timing_kernels.hpp"

namespace fullwarp::gpu {
namespace {

__device__ std::uint64_t now_ns() {
  std::uint64_t time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

__global__ void wait_for_host(volatile GateFlags* flags, std::uint64_t limit_ns) {
  const std::uint64_t start = now_ns();
  while (flags->open == 0) {
    if (now_ns() - start > limit_ns) {
      flags->timed_out = 1;
      return;
    }
  }
}

__global__ void read_all(void* data, std::size_t bytes) {
  auto* words = static_cast<uint4*>(data);
  unsigned seen = 0;
  for (std::size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < bytes / sizeof(uint4);
       i += gridDim.x * blockDim.x) {
    const uint4 word = words[i];
    seen |= word.x | word.y | word.z | word.w;
  }
  // Never taken, but the compiler must keep the reads.
  if (seen != 0) words->x = seen;
}

}  // namespace

Kernel gate_kernel() { return {.function = reinterpret_cast<const void*>(&wait_for_host), .threads = 1}; }
Kernel read_kernel() { return {.function = reinterpret_cast<const void*>(&read_all), .threads = 512}; }

}  // namespace fullwarp::gpu
