#pragma once

#include "attention/cuda/backward/score_gradient.cuh"
#include "attention/cuda/backward/store_gradient.cuh"
#include "attention/cuda/mma/backward/block_layout.cuh"

namespace fullwarp::attn::mma {

/// The rows that a warp keeps in registers. A value warp has K and dV, and a key warp V and dK.
template <class Layout, bool kIsValueWarp>
class WarpRows {
 public:
  using T = typename Layout::T;
  /// The weights or dS of a step, transposed.
  using Factors = LeftOperand<T, Layout::kQueries>[Layout::kFragments];

  __device__ __forceinline__ WarpRows(const BackwardArguments& arguments, int pair)
      : arguments_(arguments), pair_(pair) {
    const Problem& problem = arguments.problem.forward;
    const KeyTile& tile = Layout::tile();
    const InputOperand& from = kIsValueWarp ? problem.k : problem.v;
    const T* first = from.row<const T>(tile.sequence.key_row(tile.kv_head, tile.first_key));
    const int rows = tile.steps > 0 ? tile.sequence.keys - tile.first_key : 0;
#pragma unroll
    for (int f = 0; f < Layout::kFragments; ++f) {
      load_rows(inputs_[f], first + first_key(f) * from.row_stride, from.row_stride, rows - first_key(f),
                kIsValueWarp ? problem.dim : problem.value_dim);
      gradients_[f].clear();
    }
  }

  /// Counted from the tile's.
  [[nodiscard]] __device__ __forceinline__ int first_key(int fragment) const {
    return pair_ * Layout::kPairKeys + fragment * kFragmentRows;
  }

  /// Adds one slab of S or of dP, transposed.
  __device__ __forceinline__ void multiply(Accumulator<kSlabRows> (&sums)[Layout::kFragments], int step,
                                           int slab) const {
    add_product(sums, inputs_, Layout::rows(step, !kIsValueWarp), slab * kSlabRows);
  }

  __device__ __forceinline__ void mask(Factors& factors, int step) const {
    const KeyTile& tile = Layout::tile();
#pragma unroll
    for (int f = 0; f < Layout::kFragments; ++f) {
      mask_queries<Layout::kQueries>(arguments_.problem.forward, tile, tile.unmasked_queries, first_key(f),
                                     Layout::place(step).first_row, factors[f]);
    }
  }

  __device__ __forceinline__ void add_to_gradient(const Factors& factors, int step) {
    accumulate(gradients_, factors, SharedColumns(Layout::rows(step, kIsValueWarp), 0));
  }

  __device__ __forceinline__ void store_gradient() const {
#pragma unroll
    for (int f = 0; f < Layout::kFragments; ++f)
      store_key_gradient<T, kIsValueWarp>(arguments_, Layout::tile(), first_key(f), gradients_[f]);
  }

 private:
  const BackwardArguments& arguments_;
  int pair_;
  LeftOperand<T, Layout::kDim> inputs_[Layout::kFragments];
  Accumulator<Layout::kDim> gradients_[Layout::kFragments];
};

}  // namespace fullwarp::attn::mma
