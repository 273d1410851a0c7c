#pragma once

#include <cstdint>

#include "attention/cuda/hopper/wgmma_instructions.cuh"
#include "attention/cuda/shared_tile.cuh"

namespace fullwarp::attn::hopper {

constexpr int kWarpgroupRows = 64;

/// Tells wgmma where a `SharedTile` lies. Its fields count 16-byte units.
class MatrixDescriptor {
 public:
  template <int kRows, int kColumns>
  __device__ __forceinline__ explicit MatrixDescriptor(SharedTile<kRows, kColumns> tile)
      : low_(((tile.address & kAddressMask) >> 4) | ((tile.kPanelBytes >> 4) << 16)) {}

  [[nodiscard]] __device__ __forceinline__ std::uint64_t at(int byte_offset) const {
    constexpr std::uint64_t kHigh = kSwizzle128 | (kSwizzleBytes >> 4);
    return (kHigh << 32) | (low_ + (byte_offset >> 4));
  }

 private:
  static constexpr std::uint32_t kAddressMask = 0x3ffff;
  static constexpr std::uint32_t kSwizzle128 = 1U << 30;
  std::uint32_t low_;
};

/// Where step `step` of a product starts, when its depth runs along the tile's rows.
template <int kRows>
__device__ __forceinline__ constexpr int column_step_offset(int step) {
  constexpr int kPanelSteps = kPanelColumns / kStepDepth;
  return (step / kPanelSteps) * kRows * kPanelRowBytes + (step % kPanelSteps) * kStepDepth * kElementBytes;
}

/// Keeps the compiler from moving work on these registers across the start or end of a product.
template <int kColumns>
__device__ __forceinline__ void pin(Accumulator<kColumns>& accumulator) {
#pragma unroll
  for (int i = 0; i < accumulator.kSize; ++i) asm volatile("" : "+f"(accumulator.values[i])::"memory");
}

template <int kColumns>
__device__ __forceinline__ void pin(LeftOperand<kColumns>& operand) {
#pragma unroll
  for (int i = 0; i < 4 * operand.kSteps; ++i) asm volatile("" : "+r"(operand.steps[i / 4][i % 4])::"memory");
}

__device__ __forceinline__ void begin_product() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ __forceinline__ void commit_product() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Waits until only the newest `kStillRunning` products are left, which must complete `result`.
template <int kStillRunning, int kColumns>
__device__ __forceinline__ void await(Accumulator<kColumns>& result) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kStillRunning) : "memory");
  pin(result);
}

/// scores = queries keys^T
template <class T, int kKeys, int kDim>
__device__ __forceinline__ void multiply_async(Accumulator<kKeys>& scores,
                                               SharedTile<kWarpgroupRows, kDim> queries,
                                               SharedTile<kKeys, kDim> keys) {
  const MatrixDescriptor left(queries);
  const MatrixDescriptor right(keys);
  begin_product();
#pragma unroll
  for (int step = 0; step < kDim / kStepDepth; ++step) {
    Wgmma<T, kKeys>::from_shared(scores, left.at(column_step_offset<kWarpgroupRows>(step)),
                                 right.at(column_step_offset<kKeys>(step)), step > 0);
  }
  commit_product();
}

/// output += weights values
template <class T, int kKeys, int kDim>
__device__ __forceinline__ void accumulate_async(Accumulator<kDim>& output, LeftOperand<kKeys>& weights,
                                                 SharedTile<kKeys, kDim> values) {
  const MatrixDescriptor right(values);
  pin(output);
  pin(weights);
  begin_product();
#pragma unroll
  for (int step = 0; step < weights.kSteps; ++step) {
    Wgmma<T, kDim>::from_registers(output, weights.steps[step], right.at(step * kStepDepth * kPanelRowBytes),
                                   true);
  }
  commit_product();
}

}  // namespace fullwarp::attn::hopper
