#pragma once

#include <cstdint>

namespace fullwarp::kernels {

/// An address in the shared-memory window, as PTX takes it.
using SharedAddress = std::uint32_t;

constexpr int kChunkBytes = 16;
constexpr int kPanelRowBytes = 128;
constexpr int kPanelRowChunks = kPanelRowBytes / kChunkBytes;
/// The swizzle repeats every eight rows, and a tile must start where it does.
constexpr int kSwizzleBytes = 8 * kPanelRowBytes;

__device__ __forceinline__ SharedAddress dynamic_shared_memory() {
  extern __shared__ __align__(kSwizzleBytes) unsigned char memory[];
  return static_cast<SharedAddress>(__cvta_generic_to_shared(memory));
}

/// A matrix in shared memory, cut into panels that are 128 bytes wide. The 16-byte chunks of
/// a row are permuted by the row's number (TMA's 128-byte swizzle), so a column meets every bank.
template <class T, int kRows, int kColumns>
struct SharedTile {
  static constexpr int kChunkColumns = kChunkBytes / sizeof(T);
  static constexpr int kPanelColumns = kPanelRowBytes / sizeof(T);
  static constexpr int kPanels = kColumns / kPanelColumns;
  static constexpr int kPanelBytes = kRows * kPanelRowBytes;
  static constexpr int kBytes = kPanels * kPanelBytes;
  static_assert(kColumns % kPanelColumns == 0 && kPanelBytes % kSwizzleBytes == 0);

  SharedAddress address;

  [[nodiscard]] __device__ __forceinline__ SharedAddress chunk(int row, int index) const {
    return address + (index / kPanelRowChunks) * kPanelBytes + row * kPanelRowBytes +
           ((index ^ row) % kPanelRowChunks) * kChunkBytes;
  }
};

}  // namespace fullwarp::kernels
