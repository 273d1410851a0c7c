#pragma once

#include <cstdint>

#include "kernels/hopper/wgmma_instructions.cuh"
#include "kernels/shared_tile.cuh"

namespace fullwarp::kernels {

constexpr int kWarpgroupRows = 64;

/// Tells wgmma where a `SharedTile` lies. Its fields count 16-byte units.
class MatrixDescriptor {
 public:
  template <class T, int kRows, int kColumns>
  __device__ __forceinline__ explicit MatrixDescriptor(SharedTile<T, kRows, kColumns> tile)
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
  constexpr int kPanelSteps = kPanelRowBytes / kStepBytes;
  return (step / kPanelSteps) * kRows * kPanelRowBytes + (step % kPanelSteps) * kStepBytes;
}

/// Keeps the compiler from moving work on these registers across the start or end of a product.
template <int kColumns>
__device__ __forceinline__ void fence_registers(Accumulator<kColumns>& accumulator) {
#pragma unroll
  for (int i = 0; i < accumulator.kSize; ++i) asm volatile("" : "+f"(accumulator.values[i])::"memory");
}

template <class T, int kColumns>
__device__ __forceinline__ void fence_registers(LeftOperand<T, kColumns>& operand) {
#pragma unroll
  for (int i = 0; i < 4 * operand.kSteps; ++i) asm volatile("" : "+r"(operand.steps[i / 4][i % 4])::"memory");
}

/// Keeps the compiler from computing a fixed tile's descriptors before a loop, and holding them in registers.
template <class Tile>
__device__ __forceinline__ Tile not_hoisted(Tile tile) {
  asm volatile("" : "+r"(tile.address));
  return tile;
}

__device__ __forceinline__ void begin_product() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ __forceinline__ void commit_product() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Waits until only the newest `kStillRunning` products are left, which must complete `result`.
template <int kStillRunning, int kColumns>
__device__ __forceinline__ void await(Accumulator<kColumns>& result) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kStillRunning) : "memory");
  fence_registers(result);
}

/// Starts result = left right^T, for the 64 rows of `left` from `first_row`. With `kAdds` it is +=.
template <bool kAdds = false, class T, int kRows, int kColumns, int kDepth>
__device__ __forceinline__ void multiply_async(Accumulator<kColumns>& result,
                                               SharedTile<T, kRows, kDepth> left,
                                               SharedTile<T, kColumns, kDepth> right, int first_row = 0) {
  left.address += first_row * kPanelRowBytes;
  const MatrixDescriptor a(left);
  const MatrixDescriptor b(right);
  begin_product();
#pragma unroll
  for (int step = 0; step < kDepth / kStepDepth<T>; ++step) {
    Wgmma<T, kColumns>::from_shared(result, a.at(column_step_offset<kRows>(step)),
                                    b.at(column_step_offset<kColumns>(step)), kAdds || step > 0);
  }
  commit_product();
}

/// Starts result = left^T right.
template <class T, int kColumns, int kDepth>
__device__ __forceinline__ void multiply_transposed_async(Accumulator<kColumns>& result,
                                                          SharedTile<T, kDepth, kWarpgroupRows> left,
                                                          SharedTile<T, kDepth, kColumns> right) {
  const MatrixDescriptor a(left);
  const MatrixDescriptor b(right);
  begin_product();
#pragma unroll
  for (int step = 0; step < kDepth / kStepDepth<T>; ++step) {
    const int offset = step * kStepDepth<T> * kPanelRowBytes;
    Wgmma<T, kColumns>::template from_shared<1>(result, a.at(offset), b.at(offset), step > 0);
  }
  commit_product();
}

/// Writes a warp's 16 rows into a tile, from `first_row`.
template <class T, int kRows, int kColumns>
__device__ __forceinline__ void store_matrices(SharedTile<T, kRows, kColumns> tile, int first_row,
                                               const LeftOperand<T, kColumns>& rows) {
  constexpr int kPanelSteps = kPanelRowBytes / kStepBytes;
  const SharedAddress first = tile.chunk(first_row + lane_index() % 16, lane_index() / 16);
#pragma unroll
  for (int step = 0; step < rows.kSteps; ++step) {
    const auto& words = rows.steps[step];
    // The swizzle is an exclusive or, so one register serves every step.
    const SharedAddress address =
        (first ^ (step % kPanelSteps * kStepBytes)) + step / kPanelSteps * tile.kPanelBytes;
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
                 "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                 : "memory");
  }
}

/// Starts sum += left right.
template <class T, int kDepth, int kColumns>
__device__ __forceinline__ void accumulate_async(Accumulator<kColumns>& sum, LeftOperand<T, kDepth>& left,
                                                 SharedTile<T, kDepth, kColumns> right) {
  const MatrixDescriptor b(right);
  fence_registers(sum);
  fence_registers(left);
  begin_product();
#pragma unroll
  for (int step = 0; step < left.kSteps; ++step) {
    Wgmma<T, kColumns>::from_registers(sum, left.steps[step], b.at(step * kStepDepth<T> * kPanelRowBytes),
                                       true);
  }
  commit_product();
}

}  // namespace fullwarp::kernels
