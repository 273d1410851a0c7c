#pragma once

#include "attention/cuda/kernels.hpp"
#include "attention/cuda/mma/instructions.cuh"
#include "attention/cuda/softmax.cuh"
#include "attention/cuda/store_output.cuh"

namespace fullwarp::attn::mma {

template <class Choice>
struct BlockLayout {
  static constexpr int kDim = Choice::kTile.dim;
  static constexpr int kKeys = Choice::kTile.keys;
  static constexpr int kRows = Choice::kTile.rows;
  static constexpr int kResidentBlocks = Choice::kTile.resident_blocks;
  static constexpr bool kMaySplit = Choice::kTile.may_split;
  static constexpr int kWarps = 4;
  static constexpr int kThreads = kWarps * kWarpThreads;
  /// Two fragments a warp halve its reads of the keys and values.
  static constexpr int kFragments = kRows / (kWarps * kFragmentRows);

  using QueryTile = SharedTile<kRows, kDim>;
  using KeyTile = SharedTile<kKeys, kDim>;
  static constexpr int kSharedBytes = QueryTile::kBytes + 2 * KeyTile::kBytes;
  static_assert(kSharedBytes <= 99 * 1024, "capabilities 8.6, 8.9 and 12.0 give a block no more");
};

/// scores = queries keys^T, for the warp's rows from `first_row`.
template <class T, int kFragments, int kRows, int kKeys, int kDim>
__device__ __forceinline__ void multiply(Accumulator<kKeys> (&scores)[kFragments],
                                         SharedTile<kRows, kDim> queries, int first_row,
                                         SharedTile<kKeys, kDim> keys) {
  const int lane = lane_index();
#pragma unroll
  for (auto& fragment : scores) fragment.clear();
#pragma unroll
  for (int step = 0; step < kDim / kStepDepth; ++step) {
    std::uint32_t left[kFragments][4];
#pragma unroll
    for (int f = 0; f < kFragments; ++f)
      load_left_step(left[f], queries, first_row + f * kFragmentRows, step);
#pragma unroll
    for (int key = 0; key < kKeys; key += 16) {
      std::uint32_t right[4];
      load_matrices(right,
                    keys.chunk(lane % 8 + (lane / 16) * 8, 2 * step + (lane / 8) % 2) + key * kPanelRowBytes);
#pragma unroll
      for (int f = 0; f < kFragments; ++f) {
        multiply_add<T>(scores[f], key, left[f], right[0], right[1]);
        multiply_add<T>(scores[f], key + 8, left[f], right[2], right[3]);
      }
    }
  }
}

/// output += weights values
template <class T, int kFragments, int kKeys, int kDim>
__device__ __forceinline__ void accumulate(Accumulator<kDim> (&output)[kFragments],
                                           const LeftOperand<kKeys> (&weights)[kFragments],
                                           SharedTile<kKeys, kDim> values) {
  const int lane = lane_index();
#pragma unroll
  for (int step = 0; step < kKeys / kStepDepth; ++step) {
#pragma unroll
    for (int column = 0; column < kDim; column += 16) {
      std::uint32_t right[4];
      load_matrices_transposed(right, values.chunk(lane % 16, column / kChunkColumns + lane / 16) +
                                          step * kStepDepth * kPanelRowBytes);
#pragma unroll
      for (int f = 0; f < kFragments; ++f) {
        multiply_add<T>(output[f], column, weights[f].steps[step], right[0], right[1]);
        multiply_add<T>(output[f], column + 8, weights[f].steps[step], right[2], right[3]);
      }
    }
  }
}

/// The values load under the first product, and the next keys under the softmax and the second.
template <class T, class Layout>
__device__ __forceinline__ void attend(const KernelArguments& arguments, const Tile& tile) {
  constexpr int kFragments = Layout::kFragments;
  const Problem& problem = arguments.problem;
  const typename Layout::QueryTile queries{dynamic_shared_memory()};
  const typename Layout::KeyTile keys{queries.address + queries.kBytes};
  const typename Layout::KeyTile values{keys.address + keys.kBytes};
  const auto load_block = [&](auto to, const Input& from, int block) {
    const int first_key = block * Layout::kKeys;
    load_async<Layout::kThreads>(to, from.row<const T>(tile.batch, tile.kv_head, first_key), from.row_stride,
                                 problem.keys - first_key, problem.dim);
  };

  load_async<Layout::kThreads>(queries, problem.q.row<const T>(tile.batch, tile.head, tile.first_row),
                               problem.q.row_stride, problem.queries - tile.first_row, problem.dim);
  load_block(keys, problem.k, tile.last_block);

  const int warp_row = warp_index() * kFragments * kFragmentRows;
  const auto first_row = [&](int fragment) { return tile.first_row + warp_row + fragment * kFragmentRows; };
  OnlineSoftmax softmax[kFragments];
  Accumulator<Layout::kDim> output[kFragments];
#pragma unroll
  for (auto& fragment : output) fragment.clear();

  for (int block = tile.last_block; block >= tile.first_block; --block) {
    Accumulator<Layout::kKeys> scores[kFragments];
    await_loads();
    load_block(values, problem.v, block);
    multiply<T>(scores, queries, warp_row, keys);

    await_loads();
    if (block > tile.first_block) load_block(keys, problem.k, block - 1);
    LeftOperand<Layout::kKeys> weights[kFragments];
#pragma unroll
    for (int f = 0; f < kFragments; ++f) {
      Mask(arguments, first_row(f)).apply(scores[f], arguments, block);
      softmax[f].update(scores[f], arguments.scale).apply(output[f]);
      narrow<T>(weights[f], scores[f]);
    }
    accumulate<T>(output, weights, values);
  }

#pragma unroll
  for (int f = 0; f < kFragments; ++f) {
    store_output<T, Layout::kMaySplit>(arguments, tile, first_row(f), output[f],
                                       softmax[f].totals(arguments.scale));
  }
}

template <class T, class Layout>
__global__ void __launch_bounds__(Layout::kThreads, Layout::kResidentBlocks)
    flash_kernel(const __grid_constant__ KernelArguments arguments) {
  TileCursor cursor(arguments.problem, arguments.schedule, static_cast<int>(blockIdx.x));
  for (Tile tile; cursor.next(tile);) attend<T, Layout>(arguments, tile);
}

template <class T, class Choice>
gpu::Kernel describe_kernel() {
  using Layout = BlockLayout<Choice>;
  return {.function = reinterpret_cast<const void*>(&flash_kernel<T, Layout>),
          .threads = Layout::kThreads,
          .shared_bytes = Layout::kSharedBytes};
}

}  // namespace fullwarp::attn::mma
