#pragma once

#include <cstdint>

namespace fullwarp::kernels {

constexpr int kWarpThreads = 32;
constexpr unsigned kWholeWarp = 0xffffffffU;

__device__ __forceinline__ int lane_index() { return static_cast<int>(threadIdx.x % kWarpThreads); }

/// Tells the compiler that the value is the same across the warp.
__device__ __forceinline__ int uniform(int value) { return __shfl_sync(kWholeWarp, value, 0); }

__device__ __forceinline__ int warp_index() { return uniform(static_cast<int>(threadIdx.x) / kWarpThreads); }

/// Every lane gets the result.
template <class Combine>
__device__ __forceinline__ float warp_reduce(float value, Combine combine) {
  for (int distance = kWarpThreads / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kWholeWarp, value, distance));
  }
  return value;
}

/// A quad is four neighbouring lanes.
__device__ __forceinline__ float quad_max(float value) {
  value = fmaxf(value, __shfl_xor_sync(kWholeWarp, value, 1));
  return fmaxf(value, __shfl_xor_sync(kWholeWarp, value, 2));
}

__device__ __forceinline__ float quad_sum(float value) {
  value += __shfl_xor_sync(kWholeWarp, value, 1);
  return value + __shfl_xor_sync(kWholeWarp, value, 2);
}

/// Transposes the 4x4 words that a quad holds.
__device__ __forceinline__ void quad_transpose(std::uint32_t (&words)[4]) {
#pragma unroll
  for (int distance = 1; distance <= 2; distance *= 2) {
    const bool upper = (lane_index() & distance) != 0;
#pragma unroll
    for (int low = 0; low < 4; ++low) {
      if ((low & distance) != 0) continue;
      const int high = low + distance;
      const std::uint32_t received = __shfl_xor_sync(kWholeWarp, upper ? words[low] : words[high], distance);
      words[low] = upper ? received : words[low];
      words[high] = upper ? words[high] : received;
    }
  }
}

}  // namespace fullwarp::kernels
