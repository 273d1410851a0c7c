#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/element_type.cuh"
#include "kernels/warp.cuh"

// Matrices in registers.
namespace fullwarp::kernels {

constexpr int kFragmentRows = 16;
/// How much of a row one tensor-core instruction takes: a step of a product.
constexpr int kStepBytes = 32;
template <class T>
constexpr int kStepDepth = kStepBytes / sizeof(T);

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

  /// A warp's registers in memory, in an order that only `load_from` knows: each access is 512 bytes in a
  /// row.
  static constexpr int kBytes = kWarpThreads * kSize * sizeof(float);

  __device__ __forceinline__ void store_to(float4* memory) const {
#pragma unroll
    for (int i = 0; i < kSize; i += 4)
      memory[i / 4 * kWarpThreads + lane_index()] = {values[i], values[i + 1], values[i + 2], values[i + 3]};
  }

  /// `load` reads one `float4`.
  template <class Load>
  __device__ __forceinline__ void load_from(const float4* memory, Load load) {
#pragma unroll
    for (int i = 0; i < kSize; i += 4) {
      const float4 four = load(memory + i / 4 * kWarpThreads + lane_index());
      values[i] = four.x;
      values[i + 1] = four.y;
      values[i + 2] = four.z;
      values[i + 3] = four.w;
    }
  }
  __device__ __forceinline__ void load_from(const float4* memory) {
    load_from(memory, [](const float4* four) { return *four; });
  }

  __device__ __forceinline__ void add(const Accumulator& other) {
#pragma unroll
    for (int i = 0; i < kSize; ++i) values[i] += other.values[i];
  }

  __device__ __forceinline__ void scale_rows(const float (&factors)[2]) {
#pragma unroll
    for (int i = 0; i < kSize; ++i) values[i] *= factors[half_of(i)];
  }
};

__device__ __forceinline__ int lane_row(int half) { return lane_index() / 4 + half * 8; }
__device__ __forceinline__ int first_lane_column() { return (lane_index() % 4) * 2; }

/// A warp's 16 rows of a matrix, as the left operand of a product: four registers a step.
template <class T, int kColumns>
struct LeftOperand {
  static constexpr int kSteps = kColumns / kStepDepth<T>;
  std::uint32_t steps[kSteps][4];
};

template <class T>
__device__ __forceinline__ std::uint32_t pack_pair(float low, float high) {
  std::uint32_t packed;
  if constexpr (std::is_same_v<T, __half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(packed) : "f"(high), "f"(low));
  } else {
    static_assert(std::is_same_v<T, __nv_bfloat16>);
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(packed) : "f"(high), "f"(low));
  }
  return packed;
}

/// The two layouts match, so one product's result feeds the next without leaving its registers.
template <class T, int kColumns>
__device__ __forceinline__ void narrow(LeftOperand<T, kColumns>& to, const Accumulator<kColumns>& from) {
#pragma unroll
  for (int i = 0; i < kColumns / 4; ++i) {
    to.steps[i / 4][i % 4] = pack_pair<T>(from.values[2 * i], from.values[2 * i + 1]);
  }
}

/// Writes the first `columns` of the lane's upper or lower row, times `factor`, if that row exists.
/// The whole warp must call it. A quad swaps words first, so that each lane stores 16 bytes without going
/// through shared memory.
template <class T, int kColumns>
__device__ __forceinline__ void store_row(T* row, bool exists, int columns, const Accumulator<kColumns>& from,
                                          int half, float factor) {
  constexpr int kQuadColumns = 32;
  const int lane_column = (lane_index() % 4) * 8;
  const int columns_left = exists ? columns - lane_column : 0;
  T* destination = row + lane_column;
#pragma unroll
  for (int column = 0; column < kColumns; column += kQuadColumns) {
    std::uint32_t words[4];
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      const int i = column / 2 + 4 * word + 2 * half;
      words[word] = pack_pair<T>(from.values[i] * factor, from.values[i + 1] * factor);
    }
    quad_transpose(words);
    if (column < columns_left) {
      // Given a uint4, nvcc splits the row's first store into four.
      asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(destination + column), "r"(words[0]),
                   "r"(words[1]), "r"(words[2]), "r"(words[3]));
    }
  }
}

/// The same in fp32.
template <int kColumns>
__device__ __forceinline__ void store_row(float* row, bool exists, int columns,
                                          const Accumulator<kColumns>& from, int half, float factor) {
  const int columns_left = exists ? columns : 0;
#pragma unroll
  for (int column = 0; column < kColumns; column += 8) {
    const int i = column / 2 + 2 * half;
    if (column >= columns_left) continue;
    *reinterpret_cast<float2*>(row + first_lane_column() + column) =
        make_float2(from.values[i] * factor, from.values[i + 1] * factor);
  }
}

}  // namespace fullwarp::kernels
