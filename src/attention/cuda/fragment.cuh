#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

namespace fullwarp::attn {

constexpr int kWarpThreads = 32;
constexpr unsigned kWholeWarp = 0xffffffffU;
constexpr int kFragmentRows = 16;
/// The depth of one tensor-core instruction.
constexpr int kStepDepth = 16;

__device__ __forceinline__ int lane_index() { return static_cast<int>(threadIdx.x) % kWarpThreads; }

/// The shuffle tells the compiler that the value is the same across the warp.
__device__ __forceinline__ int warp_index() {
  return __shfl_sync(kWholeWarp, static_cast<int>(threadIdx.x) / kWarpThreads, 0);
}

/// A warp's 16 rows of an fp32 matrix, as both mma.sync and wgmma lay them out: a quad of lanes
/// shares rows `lane / 4` and 8 below it, and each lane has two neighbours of every eight columns.
template <int kColumns>
struct Accumulator {
  static constexpr int kSize = kColumns / 2;
  float values[kSize];

  /// 0 for the lane's upper row, 1 for its lower.
  static __device__ __forceinline__ constexpr int half_of(int index) { return (index / 2) % 2; }
  /// Counted from `first_lane_column()`.
  static __device__ __forceinline__ constexpr int column_of(int index) { return (index / 4) * 8 + index % 2; }

  __device__ __forceinline__ void clear() {
#pragma unroll
    for (int i = 0; i < kSize; ++i) values[i] = 0;
  }

  __device__ __forceinline__ void scale_rows(const float (&factors)[2]) {
#pragma unroll
    for (int i = 0; i < kSize; ++i) values[i] *= factors[half_of(i)];
  }
};

__device__ __forceinline__ int lane_row(int half) { return lane_index() / 4 + half * 8; }
__device__ __forceinline__ int first_lane_column() { return (lane_index() % 4) * 2; }

/// A warp's 16 rows of a 16-bit matrix, as the left operand of a product: four registers a step.
template <int kColumns>
struct LeftOperand {
  static constexpr int kSteps = kColumns / kStepDepth;
  std::uint32_t steps[kSteps][4];
};

template <class T>
__device__ __forceinline__ std::uint32_t pack_pair(float low, float high) {
  std::uint32_t packed;
  if constexpr (std::is_same_v<T, __half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(packed) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(packed) : "f"(high), "f"(low));
  }
  return packed;
}

/// The two layouts match, so one product's result feeds the next without leaving its registers.
template <class T, int kColumns>
__device__ __forceinline__ void narrow(LeftOperand<kColumns>& to, const Accumulator<kColumns>& from) {
#pragma unroll
  for (int i = 0; i < kColumns / 4; ++i) {
    to.steps[i / 4][i % 4] = pack_pair<T>(from.values[2 * i], from.values[2 * i + 1]);
  }
}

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

}  // namespace fullwarp::attn
