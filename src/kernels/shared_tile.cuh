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

template <class T>
__device__ __forceinline__ T* shared_pointer(SharedAddress address) {
  return static_cast<T*>(__cvta_shared_to_generic(address));
}

/// A struct in shared memory.
template <class T>
struct SharedValue {
  static constexpr int kBytes = (sizeof(T) + kChunkBytes - 1) / kChunkBytes * kChunkBytes;

  SharedAddress address;

  __device__ __forceinline__ T& operator*() const { return *shared_pointer<T>(address); }
  __device__ __forceinline__ T* operator->() const { return shared_pointer<T>(address); }
};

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
    const auto column = static_cast<unsigned>(index);
    return address + (column / kPanelRowChunks) * kPanelBytes + row * kPanelRowBytes +
           ((column ^ row) % kPanelRowChunks) * kChunkBytes;
  }

  /// The chunk so many rows and chunks past another, in fewer instructions than `chunk` takes. `rows` is a
  /// multiple of eight. Within a panel, `chunks` and the other's index must have no bit in common.
  [[nodiscard]] static __device__ __forceinline__ SharedAddress further(SharedAddress from, int rows,
                                                                        int chunks) {
    return (from ^ (chunks % kPanelRowChunks * kChunkBytes)) + chunks / kPanelRowChunks * kPanelBytes +
           rows * kPanelRowBytes;
  }

  /// Part number `index`, when the columns are cut into parts of `kPart`.
  template <int kPart>
  [[nodiscard]] __device__ __forceinline__ SharedTile<T, kRows, kPart> columns(int index) const {
    return {address + index * SharedTile<T, kRows, kPart>::kBytes};
  }

  /// Zeroes the rows from `first_row` on, with `kThreads` neighbouring threads.
  template <int kThreads>
  __device__ __forceinline__ void clear_from(int first_row) const {
    constexpr int kPassRows = kThreads / kPanelRowChunks;
    const auto thread = static_cast<int>(threadIdx.x % kThreads);
#pragma unroll 1
    for (int row = first_row > 0 ? first_row : 0; row < kRows; row += kPassRows) {
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        if (row + thread / kPanelRowChunks < kRows)
          *shared_pointer<uint4>(address + panel * kPanelBytes + row * kPanelRowBytes +
                                 thread * kChunkBytes) = {};
      }
    }
  }
};

}  // namespace fullwarp::kernels
