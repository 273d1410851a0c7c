#pragma once

#include <cstdint>
#include <type_traits>

#include "attention/cuda/shared_tile.cuh"

namespace fullwarp::attn::mma {

/// Adds a 16x16 by 16x8 product to the eight columns of `sum` that start at `column`.
template <class T, int kColumns>
__device__ __forceinline__ void multiply_add(Accumulator<kColumns>& sum, int column,
                                             const std::uint32_t (&left)[4], std::uint32_t right_low,
                                             std::uint32_t right_high) {
  float* part = sum.values + column / 2;
  if constexpr (std::is_same_v<T, __half>) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9},"
        " {%0, %1, %2, %3};"
        : "+f"(part[0]), "+f"(part[1]), "+f"(part[2]), "+f"(part[3])
        : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right_low), "r"(right_high));
  } else {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9},"
        " {%0, %1, %2, %3};"
        : "+f"(part[0]), "+f"(part[1]), "+f"(part[2]), "+f"(part[3])
        : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right_low), "r"(right_high));
  }
}

/// Starts copying 16 bytes, or writes zeros and reads nothing.
__device__ __forceinline__ void copy_chunk_async(SharedAddress to, const void* from, bool present) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(present ? kChunkBytes : 0)
               : "memory");
}

/// Starts copying a tile with the whole block. What lies past `rows` or `columns` becomes zero.
template <int kThreads, class T, int kRows, int kColumns>
__device__ __forceinline__ void load_async(SharedTile<kRows, kColumns> tile, const T* first,
                                           std::int64_t row_stride, int rows, int columns) {
  constexpr int kPassRows = kThreads / kPanelRowChunks;
  const int row = static_cast<int>(threadIdx.x) / kPanelRowChunks;
  const int chunk = static_cast<int>(threadIdx.x) % kPanelRowChunks;
  const SharedAddress to = tile.chunk(row, chunk);
  const T* from = first + row * row_stride + chunk * kChunkColumns;
  const auto copy = [&](auto present) {
#pragma unroll
    for (int pass = 0; pass < kRows; pass += kPassRows, from += kPassRows * row_stride) {
#pragma unroll
      for (int panel = 0; panel < tile.kPanels; ++panel) {
        copy_chunk_async(to + panel * tile.kPanelBytes + pass * kPanelRowBytes, from + panel * kPanelColumns,
                         present(row + pass, panel * kPanelColumns + chunk * kChunkColumns));
      }
    }
  };
  if (rows >= kRows && columns == kColumns) {
    copy([](int, int) { return true; });
  } else {
    copy([&](int at_row, int at_column) { return at_row < rows && at_column < columns; });
  }
}

/// Waits for the copies of every thread in the block.
__device__ __forceinline__ void await_loads() {
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncthreads();
}

}  // namespace fullwarp::attn::mma
