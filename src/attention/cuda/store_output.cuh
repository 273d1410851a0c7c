#pragma once

#include <cstdint>

#include "attention/cuda/fragment.cuh"
#include "attention/cuda/kernel_arguments.hpp"
#include "attention/cuda/softmax.cuh"

namespace fullwarp::attn {

/// Normalises a warp's 16 rows and writes them. A quad swaps words first, so that each lane stores
/// 16 bytes; that needs no shared memory, which the widest tiles have none of to spare.
template <class T, int kDim>
__device__ __forceinline__ void store_final(const Problem& problem, const Tile& tile, int first_row,
                                            const Accumulator<kDim>& output, const RowTotals& totals) {
  constexpr int kQuadColumns = 32;
  const int lane_column = (lane_index() % 4) * 8;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = first_row + lane_row(half);
    const int columns = row < problem.queries ? problem.dim - lane_column : 0;
    T* destination = problem.out.row<T>(tile.batch, tile.head, row) + lane_column;
#pragma unroll
    for (int column = 0; column < kDim; column += kQuadColumns) {
      std::uint32_t words[4];
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        const int i = column / 2 + 4 * word + 2 * half;
        words[word] = pack_pair<T>(output.values[i] * totals.inverse_sum[half],
                                   output.values[i + 1] * totals.inverse_sum[half]);
      }
      quad_transpose(words);
      if (column < columns) {
        *reinterpret_cast<uint4*>(destination + column) = make_uint4(words[0], words[1], words[2], words[3]);
      }
    }
    if (problem.log_sum_exp.data != nullptr && row < problem.queries && lane_column == 0) {
      *problem.log_sum_exp.row<float>(tile.batch, tile.head, row) = totals.log_sum_exp[half];
    }
  }
}

template <int kDim>
__device__ __forceinline__ void store_partial(const KernelArguments& arguments, const Tile& tile,
                                              int first_row, const Accumulator<kDim>& output,
                                              const RowTotals& totals) {
  const Problem& problem = arguments.problem;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = first_row + lane_row(half);
    if (row >= problem.queries) continue;
    const std::int64_t packed_row =
        (std::int64_t{tile.batch} * problem.heads + tile.head) * problem.queries + row;
    const std::int64_t slot = packed_row * arguments.schedule.splits.value() + tile.split;
    float* destination = arguments.partials.out + slot * problem.dim + first_lane_column();
#pragma unroll
    for (int column = 0; column < kDim; column += 8) {
      const int i = column / 2 + 2 * half;
      if (column >= problem.dim) continue;
      *reinterpret_cast<float2*>(destination + column) = make_float2(
          output.values[i] * totals.inverse_sum[half], output.values[i + 1] * totals.inverse_sum[half]);
    }
    if (first_lane_column() == 0)
      arguments.partials.shares[slot] = {totals.reference[half], totals.sum[half]};
  }
}

template <class T, bool kMaySplit, int kDim>
__device__ __forceinline__ void store_output(const KernelArguments& arguments, const Tile& tile,
                                             int first_row, const Accumulator<kDim>& output,
                                             const RowTotals& totals) {
  if (kMaySplit && arguments.partials.out != nullptr) {
    store_partial(arguments, tile, first_row, output, totals);
  } else {
    store_final<T>(arguments.problem, tile, first_row, output, totals);
  }
}

}  // namespace fullwarp::attn
