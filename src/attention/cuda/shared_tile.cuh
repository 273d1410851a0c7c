#pragma once

#include <cstdint>

#include "attention/cuda/fragment.cuh"

namespace fullwarp::attn {

/// An address in the shared-memory window, as PTX takes it.
using SharedAddress = std::uint32_t;

constexpr int kElementBytes = 2;
constexpr int kChunkBytes = 16;
constexpr int kChunkColumns = kChunkBytes / kElementBytes;
constexpr int kPanelColumns = 64;
constexpr int kPanelRowBytes = kPanelColumns * kElementBytes;
constexpr int kPanelRowChunks = kPanelRowBytes / kChunkBytes;
/// The swizzle repeats every eight rows, and a tile must start where it does.
constexpr int kSwizzleBytes = 8 * kPanelRowBytes;

__device__ __forceinline__ SharedAddress dynamic_shared_memory() {
  extern __shared__ __align__(kSwizzleBytes) unsigned char memory[];
  return static_cast<SharedAddress>(__cvta_generic_to_shared(memory));
}

/// A matrix of 16-bit values in shared memory, cut into panels of 64 columns. The 16-byte chunks of
/// a row are permuted by the row's number (TMA's 128-byte swizzle), so a column meets every bank.
template <int kRows, int kColumns>
struct SharedTile {
  static constexpr int kPanels = kColumns / kPanelColumns;
  static constexpr int kPanelBytes = kRows * kPanelRowBytes;
  static constexpr int kBytes = kPanels * kPanelBytes;
  static_assert(kPanelBytes % kSwizzleBytes == 0);

  SharedAddress address;

  [[nodiscard]] __device__ __forceinline__ SharedAddress chunk(int row, int index) const {
    return address + (index / kPanelRowChunks) * kPanelBytes + row * kPanelRowBytes +
           ((index ^ row) % kPanelRowChunks) * kChunkBytes;
  }
};

/// Loads four 8x8 matrices. Each lane names one row of one of them.
__device__ __forceinline__ void load_matrices(std::uint32_t (&to)[4], SharedAddress row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(row)
               : "memory");
}

__device__ __forceinline__ void load_matrices_transposed(std::uint32_t (&to)[4], SharedAddress row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(row)
               : "memory");
}

/// Loads one step of a left operand from the 16 rows that start at `first_row`.
template <int kRows, int kColumns>
__device__ __forceinline__ void load_left_step(std::uint32_t (&to)[4], SharedTile<kRows, kColumns> tile,
                                               int first_row, int step) {
  load_matrices(to, tile.chunk(first_row + lane_index() % 16, 2 * step + lane_index() / 16));
}

}  // namespace fullwarp::attn
