#pragma once

#include <cstdint>

#include "attention/cuda/kernel_arguments.hpp"
#include "kernels/softmax.cuh"

namespace fullwarp::attn {

/// Normalises a warp's 16 rows and writes them.
template <class T, int kDim>
__device__ __forceinline__ void store_final(const Problem& problem, const Tile& tile, int first_row,
                                            const kernels::Accumulator<kDim>& output,
                                            const kernels::RowTotals& totals) {
  const Sequence sequence = problem.dense_sequence(tile.batch);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = first_row + kernels::lane_row(half);
    const bool exists = row < sequence.queries;
    const RowIndex index = sequence.query_row(tile.head, row);
    kernels::store_row(problem.out.row<T>(index), exists, problem.dim, output, half,
                       totals.inverse_sum[half]);
    if (problem.log_sum_exp.data != nullptr && exists && kernels::lane_index() % 4 == 0) {
      *problem.log_sum_exp.row<float>(index) = totals.log_sum_exp[half];
    }
  }
}

template <int kDim>
__device__ __forceinline__ void store_partial(const KernelArguments& arguments, const Tile& tile,
                                              int first_row, const kernels::Accumulator<kDim>& output,
                                              const kernels::RowTotals& totals) {
  const Problem& problem = arguments.problem;
  const Sequence sequence = problem.dense_sequence(tile.batch);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = first_row + kernels::lane_row(half);
    if (row >= sequence.queries) continue;
    const std::int64_t packed_row =
        (std::int64_t{tile.batch} * problem.heads + tile.head) * problem.queries + row;
    const std::int64_t slot = packed_row * arguments.schedule.splits.value() + tile.split;
    float* destination = arguments.partials.out + slot * problem.dim + kernels::first_lane_column();
#pragma unroll
    for (int column = 0; column < kDim; column += 8) {
      const int i = column / 2 + 2 * half;
      if (column >= problem.dim) continue;
      *reinterpret_cast<float2*>(destination + column) = make_float2(
          output.values[i] * totals.inverse_sum[half], output.values[i + 1] * totals.inverse_sum[half]);
    }
    if (kernels::first_lane_column() == 0)
      arguments.partials.sums[slot] = {totals.reference[half], totals.sum[half]};
  }
}

template <class T, bool kMaySplit, int kDim>
__device__ __forceinline__ void store_output(const KernelArguments& arguments, const Tile& tile,
                                             int first_row, const kernels::Accumulator<kDim>& output,
                                             const kernels::RowTotals& totals) {
  if (kMaySplit && arguments.partials.out != nullptr) {
    store_partial(arguments, tile, first_row, output, totals);
  } else {
    store_final<T>(arguments.problem, tile, first_row, output, totals);
  }
}

}  // namespace fullwarp::attn
