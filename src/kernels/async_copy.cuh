#pragma once

#include <cstdint>

#include "kernels/shared_tile.cuh"

// Loads of shared tiles by cp.async, for capability 8.0 and later.
namespace fullwarp::kernels {

/// Starts copying 16 bytes, or writes zeros and reads nothing.
__device__ __forceinline__ void copy_chunk_async(SharedAddress to, const void* from, bool present) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(present ? kChunkBytes : 0)
               : "memory");
}

/// Starts copying a tile with `kThreads` neighbouring threads. What lies past `rows` or `columns` becomes
/// zero.
template <int kThreads, class T, int kRows, int kColumns>
__device__ __forceinline__ void load_async(SharedTile<T, kRows, kColumns> tile, const T* first,
                                           std::int64_t row_stride, int rows, int columns) {
  constexpr int kPassRows = kThreads / kPanelRowChunks;
  const int row = static_cast<int>(threadIdx.x % kThreads) / kPanelRowChunks;
  const int chunk = static_cast<int>(threadIdx.x) % kPanelRowChunks;
  const SharedAddress to = tile.chunk(row, chunk);
  const T* from = first + row * row_stride + chunk * tile.kChunkColumns;
  const auto copy = [&](auto present) {
#pragma unroll
    for (int pass = 0; pass < kRows; pass += kPassRows, from += kPassRows * row_stride) {
#pragma unroll
      for (int panel = 0; panel < tile.kPanels; ++panel) {
        copy_chunk_async(to + panel * tile.kPanelBytes + pass * kPanelRowBytes,
                         from + panel * tile.kPanelColumns,
                         present(row + pass, panel * tile.kPanelColumns + chunk * tile.kChunkColumns));
      }
    }
  };
  if (rows >= kRows && columns == kColumns) {
    copy([](int, int) { return true; });
  } else {
    copy([&](int at_row, int at_column) { return at_row < rows && at_column < columns; });
  }
}

/// The same for `kCount` rows of the tile from `first_row`, of which only those from `begin` up to `end`
/// exist.
template <int kThreads, int kCount, class T, int kRows, int kColumns>
__device__ __forceinline__ void load_rows_async(SharedTile<T, kRows, kColumns> tile, int first_row,
                                                const T* first, std::int64_t row_stride, int begin, int end,
                                                int columns) {
  constexpr int kPassRows = kThreads / kPanelRowChunks;
  const int own_row = static_cast<int>(threadIdx.x % kThreads) / kPanelRowChunks;
  const int chunk = static_cast<int>(threadIdx.x) % kPanelRowChunks;
  const T* from = first + own_row * row_stride + chunk * tile.kChunkColumns;
  const auto copy = [&](auto present) {
#pragma unroll
    for (int pass = 0; pass < kCount; pass += kPassRows, from += kPassRows * row_stride) {
#pragma unroll
      for (int panel = 0; panel < tile.kPanels; ++panel) {
        copy_chunk_async(tile.chunk(first_row + own_row + pass, chunk) + panel * tile.kPanelBytes,
                         from + panel * tile.kPanelColumns,
                         present(own_row + pass, panel * tile.kPanelColumns + chunk * tile.kChunkColumns));
      }
    }
  };
  if (begin <= 0 && end >= kCount && columns == kColumns) {
    copy([](int, int) { return true; });
  } else {
    copy([&](int row, int column) { return row >= begin && row < end && column < columns; });
  }
}

__device__ __forceinline__ void end_load_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits until only the warp's newest `kStillRunning` groups of copies are left.
template <int kStillRunning>
__device__ __forceinline__ void await_warp_loads() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kStillRunning) : "memory");
  __syncwarp();
}

__device__ __forceinline__ void await_own_loads() { asm volatile("cp.async.wait_all;" ::: "memory"); }

/// Waits for the copies of every thread in the block.
__device__ __forceinline__ void await_loads() {
  await_own_loads();
  __syncthreads();
}

}  // namespace fullwarp::kernels
