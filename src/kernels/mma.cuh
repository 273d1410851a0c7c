#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/fragment.cuh"
#include "kernels/shared_tile.cuh"

// A warp's matrix products by mma.sync, for capability 8.0 and later.
namespace fullwarp::kernels {

/// Loads four 8x8 matrices of 16-bit values. Each lane names one row of one of them.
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
    static_assert(std::is_same_v<T, __nv_bfloat16>);
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9},"
        " {%0, %1, %2, %3};"
        : "+f"(part[0]), "+f"(part[1]), "+f"(part[2]), "+f"(part[3])
        : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right_low), "r"(right_high));
  }
}

/// result = left right^T, for the rows of `left` from `first_row`.
template <class T, int kFragments, int kRows, int kColumns, int kDepth>
__device__ __forceinline__ void multiply(Accumulator<kColumns> (&result)[kFragments],
                                         SharedTile<T, kRows, kDepth> left, int first_row,
                                         SharedTile<T, kColumns, kDepth> right) {
  const int lane = lane_index();
#pragma unroll
  for (auto& fragment : result) fragment.clear();
#pragma unroll
  for (int step = 0; step < kDepth / kStepDepth<T>; ++step) {
    std::uint32_t a[kFragments][4];
#pragma unroll
    for (int f = 0; f < kFragments; ++f)
      load_matrices(a[f], left.chunk(first_row + f * kFragmentRows + lane % 16, 2 * step + lane / 16));
#pragma unroll
    for (int column = 0; column < kColumns; column += 16) {
      std::uint32_t b[4];
      load_matrices(
          b, right.chunk(lane % 8 + (lane / 16) * 8, 2 * step + (lane / 8) % 2) + column * kPanelRowBytes);
#pragma unroll
      for (int f = 0; f < kFragments; ++f) {
        multiply_add<T>(result[f], column, a[f], b[0], b[1]);
        multiply_add<T>(result[f], column + 8, a[f], b[2], b[3]);
      }
    }
  }
}

/// The same for one fragment, in a path that seldom runs: it takes little code, and no register from the code
/// around it.
template <class T, int kRows, int kColumns, int kDepth>
__device__ __forceinline__ void multiply_compactly(Accumulator<kColumns>& result,
                                                   SharedTile<T, kRows, kDepth> left, int first_row,
                                                   SharedTile<T, kColumns, kDepth> right) {
  // Read anew, so that the addresses are not computed before the path is taken.
  int lane;
  asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
  lane &= kWarpThreads - 1;
  result.clear();
#pragma unroll 1
  for (int step = 0; step < kDepth / kStepDepth<T>; ++step) {
    std::uint32_t a[4];
    load_matrices(a, left.chunk(first_row + lane % 16, 2 * step + lane / 16));
#pragma unroll
    for (int column = 0; column < kColumns; column += 16) {
      std::uint32_t b[4];
      load_matrices(
          b, right.chunk(lane % 8 + (lane / 16) * 8, 2 * step + (lane / 8) % 2) + column * kPanelRowBytes);
      multiply_add<T>(result, column, a, b[0], b[1]);
      multiply_add<T>(result, column + 8, a, b[2], b[3]);
    }
  }
}

/// result += left right^T, for 16 rows of `right`.
template <class T, int kFragments, int kRows, int kDepth>
__device__ __forceinline__ void add_product(Accumulator<16> (&result)[kFragments],
                                            const LeftOperand<T, kDepth> (&left)[kFragments],
                                            SharedTile<T, kRows, kDepth> right, int first_row) {
  const int lane = lane_index();
  const SharedAddress first = right.chunk(lane % 8 + (lane / 16) * 8, (lane / 8) % 2);
  // It takes four independent sums to keep a tensor core busy.
  Accumulator<16> odd_steps;
  odd_steps.clear();
#pragma unroll
  for (int step = 0; step < left[0].kSteps; ++step) {
    std::uint32_t b[4];
    load_matrices(b, right.further(first, first_row, 2 * step));
#pragma unroll
    for (int f = 0; f < kFragments; ++f) {
      Accumulator<16>& sum = kFragments == 1 && step % 2 == 1 ? odd_steps : result[f];
      multiply_add<T>(sum, 0, left[f].steps[step], b[0], b[1]);
      multiply_add<T>(sum, 8, left[f].steps[step], b[2], b[3]);
    }
  }
  if (kFragments == 1) result[0].add(odd_steps);
}

/// Some columns of a tile, from a multiple of their count, as the right operand of a product. Unlike a
/// tile, it keeps only one address in a register.
template <class T, int kDepth, int kTileColumns>
class SharedColumns {
 public:
  using Tile = SharedTile<T, kDepth, kTileColumns>;

  __device__ __forceinline__ SharedColumns(SharedTile<T, kDepth, kTileColumns> tile, int first_column)
      : first_(tile.chunk(lane_index() % 16, first_column / Tile::kChunkColumns + lane_index() / 16)) {}

  /// One step of 16 columns.
  __device__ __forceinline__ void get(std::uint32_t (&to)[4], int step, int column) const {
    load_matrices_transposed(to, Tile::further(first_, step * kStepDepth<T>, column / Tile::kChunkColumns));
  }

 private:
  SharedAddress first_;
};

/// The same in registers.
template <class T, int kDepth, int kColumns>
class RightOperand {
 public:
  template <int kTileColumns>
  __device__ __forceinline__ void load(SharedTile<T, kDepth, kTileColumns> tile, int first_column) {
    const SharedColumns<T, kDepth, kTileColumns> from(tile, first_column);
#pragma unroll
    for (int step = 0; step < kDepth / kStepDepth<T>; ++step) {
#pragma unroll
      for (int column = 0; column < kColumns; column += 16) from.get(words_[step][column / 16], step, column);
    }
  }

  __device__ __forceinline__ void get(std::uint32_t (&to)[4], int step, int column) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) to[i] = words_[step][column / 16][i];
  }

 private:
  std::uint32_t words_[kDepth / kStepDepth<T>][kColumns / 16][4];
};

/// result = left^T right, for 16 columns of `left` in each fragment, from a multiple of their count.
template <class T, int kFragments, int kColumns, int kDepth, int kLeftColumns, class Right>
__device__ __forceinline__ void multiply_transposed(Accumulator<kColumns> (&result)[kFragments],
                                                    SharedTile<T, kDepth, kLeftColumns> left, int left_column,
                                                    const Right& right) {
  const int lane = lane_index();
  const SharedAddress first =
      left.chunk(lane % 8 + (lane / 16) * 8, left_column / left.kChunkColumns + (lane / 8) % 2);
#pragma unroll
  for (auto& fragment : result) fragment.clear();
#pragma unroll
  for (int step = 0; step < kDepth / kStepDepth<T>; ++step) {
    std::uint32_t a[kFragments][4];
#pragma unroll
    for (int f = 0; f < kFragments; ++f)
      load_matrices_transposed(a[f], left.further(first, step * kStepDepth<T>, 2 * f));
#pragma unroll
    for (int column = 0; column < kColumns; column += 16) {
      std::uint32_t b[4];
      right.get(b, step, column);
#pragma unroll
      for (int f = 0; f < kFragments; ++f) {
        multiply_add<T>(result[f], column, a[f], b[0], b[1]);
        multiply_add<T>(result[f], column + 8, a[f], b[2], b[3]);
      }
    }
  }
}

/// Reads a warp's 16 rows from global memory. What lies past `rows` or `columns` becomes zero.
template <class T, int kColumns>
__device__ __forceinline__ void load_rows(LeftOperand<T, kColumns>& to, const T* first,
                                          std::int64_t row_stride, int rows, int columns) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const auto* words =
        reinterpret_cast<const std::uint32_t*>(first + lane_row(half) * row_stride + first_lane_column());
    const int present = lane_row(half) < rows ? columns : 0;
#pragma unroll
    for (int column = 0; column < kColumns; column += 8)
      to.steps[column / 16][column / 8 % 2 * 2 + half] = column < present ? __ldg(words + column / 2) : 0;
  }
}

/// Writes a warp's 16 rows into a tile, from a multiple of their columns.
template <class T, int kRows, int kTileColumns, int kColumns>
__device__ __forceinline__ void store_words(SharedTile<T, kRows, kTileColumns> tile, int first_row,
                                            int first_column, const LeftOperand<T, kColumns>& rows) {
  const SharedAddress first = tile.chunk(first_row + lane_row(0), first_column / tile.kChunkColumns) +
                              first_lane_column() * sizeof(T);
#pragma unroll
  for (int i = 0; i < 4 * rows.kSteps; ++i)
    *shared_pointer<std::uint32_t>(tile.further(first, i % 2 * 8, i / 2)) = rows.steps[i / 4][i % 4];
}

/// sum += left right, where `right` is a tile or some of its columns.
template <class T, int kFragments, int kDepth, int kColumns, class Right>
__device__ __forceinline__ void accumulate(Accumulator<kColumns> (&sum)[kFragments],
                                           const LeftOperand<T, kDepth> (&left)[kFragments], Right right) {
  const int lane = lane_index();
#pragma unroll
  for (int step = 0; step < kDepth / kStepDepth<T>; ++step) {
#pragma unroll
    for (int column = 0; column < kColumns; column += 16) {
      std::uint32_t b[4];
      if constexpr (std::is_same_v<Right, SharedTile<T, kDepth, kColumns>>) {
        load_matrices_transposed(b, right.chunk(lane % 16, column / right.kChunkColumns + lane / 16) +
                                        step * kStepDepth<T> * kPanelRowBytes);
      } else {
        right.get(b, step, column);
      }
#pragma unroll
      for (int f = 0; f < kFragments; ++f) {
        multiply_add<T>(sum[f], column, left[f].steps[step], b[0], b[1]);
        multiply_add<T>(sum[f], column + 8, left[f].steps[step], b[2], b[3]);
      }
    }
  }
}

}  // namespace fullwarp::kernels
