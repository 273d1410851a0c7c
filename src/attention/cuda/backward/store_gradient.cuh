#pragma once

#include "attention/cuda/backward/arguments.hpp"
#include "kernels/fragment.cuh"

namespace fullwarp::attn {

/// Writes those of a warp's 16 rows, and of its columns, that exist.
template <class T, int kColumns>
__device__ __forceinline__ void store_rows(T* first, std::int64_t row_stride, int rows, int columns,
                                           const kernels::Accumulator<kColumns>& from, float factor) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = kernels::lane_row(half);
    kernels::store_row(first + row * row_stride, row < rows, columns, from, half, factor);
  }
  // Without it, ptxas takes the caller's loops for divergent, and keeps their state out of uniform registers.
  __syncwarp();
}

/// Writes a warp's part of dK or dV. `first_key` is counted from the tile's.
template <class T, bool kIsValue, int kColumns>
__device__ __forceinline__ void store_key_gradient(const BackwardArguments& arguments, const KeyTile& tile,
                                                   int first_key,
                                                   const kernels::Accumulator<kColumns>& gradient) {
  const BackwardProblem& problem = arguments.problem;
  RowIndex row = tile.sequence.key_row(tile.kv_head, tile.first_key + first_key);
  const int rows = tile.sequence.keys - tile.first_key - first_key;
  const int columns = kIsValue ? problem.forward.value_dim : problem.forward.dim;
  const float factor = kIsValue ? 1 : problem.forward.transform.scale();
  if (arguments.splits == 1) {
    const OutputOperand& to = kIsValue ? problem.d_v : problem.d_k;
    store_rows(to.row<T>(row), to.row_stride, rows, columns, gradient, factor);
  } else {
    const OutputOperand& to = kIsValue ? arguments.partial_v : arguments.partial_k;
    row.batch += tile.split * problem.forward.batch;
    store_rows(to.row<float>(row), to.row_stride, rows, columns, gradient, factor);
  }
}

}  // namespace fullwarp::attn
