#pragma once

#include "attention/cuda/backward/store_gradient.cuh"
#include "attention/cuda/mma/backward/block_layout.cuh"
#include "kernels/async_copy.cuh"

namespace fullwarp::attn::mma {

/// A value warp's share of dQ.
template <class Layout>
class QueryGradient {
 public:
  __device__ __forceinline__ QueryGradient(const BackwardArguments& arguments, int pair)
      : arguments_(arguments), pair_(pair) {}

  /// A barrier of the whole block must follow.
  __device__ __forceinline__ void load_keys() {
    const Problem& problem = arguments_.problem.forward;
    const KeyTile& tile = Layout::tile();
    load_async<Layout::kRoleThreads>(
        Layout::keys(), problem.k.row<const T>(tile.sequence.key_row(tile.kv_head, tile.first_key)),
        problem.k.row_stride, tile.sequence.keys - tile.first_key, problem.dim);
    await_own_loads();
    if constexpr (Layout::kHoldsKeyColumns) {
      Layout::sync_block();
      key_columns_.load(Layout::keys(), first_column_of(pair_));
    }
  }

  /// After a barrier that follows the step, and the wait for its turn.
  __device__ __forceinline__ void add_step(int done) const {
#pragma unroll 1
    for (int piece = 0; piece < kWarpPieces; ++piece) add_piece(done, piece * Layout::kPairs + pair_);
  }

 private:
  using T = typename Layout::T;
  /// A step's dQ is cut into pieces of so many slabs and columns, and a warp computes one at a time.
  static constexpr int kPieceSlabs = std::min(2, Layout::kSlabs);
  static constexpr int kPieceColumns = 32;
  static constexpr unsigned kRowPieces = Layout::kDim / kPieceColumns;
  static constexpr int kWarpPieces = Layout::kSlabs / kPieceSlabs * kRowPieces / Layout::kPairs;
  static_assert(kWarpPieces * Layout::kPairs * kPieceSlabs == Layout::kSlabs * kRowPieces);
  static_assert(kWarpPieces == 1 || !Layout::kHoldsKeyColumns);

  static __device__ __forceinline__ int first_column_of(unsigned piece) {
    return static_cast<int>(piece % kRowPieces) * kPieceColumns;
  }

  /// The first block stores its part, and the last writes the result.
  __device__ __forceinline__ void add_piece(int done, unsigned piece) const {
    const int row =
        kPieceSlabs == Layout::kSlabs ? 0 : static_cast<int>(piece / kRowPieces) * kPieceSlabs * kSlabRows;
    const int column = first_column_of(piece);
    const StepPlace step = Layout::place(done);
    const int first_score = (done & 1) * Layout::kQueries + row;
    Accumulator<kPieceColumns> totals[kPieceSlabs];
    if constexpr (Layout::kHoldsKeyColumns) {
      multiply_transposed(totals, Layout::scores(), first_score, key_columns_);
    } else {
      multiply_transposed(totals, Layout::scores(), first_score, SharedColumns(Layout::keys(), column));
    }

    const int rows = step.rows_left - row;
    float* sums = arguments_.scratch.sums + std::int64_t{step.index} * kSlabRows * Layout::kDim +
                  (row * Layout::kDim + column * kSlabRows + lane_index());
    const auto for_each_sum = [&](auto use) {
#pragma unroll
      for (int slab = 0; slab < kPieceSlabs; ++slab) {
        if (slab * kSlabRows >= rows) break;
#pragma unroll
        for (int i = 0; i < totals[slab].kSize; ++i)
          use(sums + slab * kSlabRows * Layout::kDim + i * kWarpThreads, totals[slab].values[i]);
      }
    };
    if (step.is_passing != 0 && step.turn > 0) {
      // Unlike a load and a store, it does not wait.
      for_each_sum([](float* sum, float own) {
        asm volatile("red.global.add.f32 [%0], %1;" ::"l"(sum), "f"(own) : "memory");
      });
    } else if (step.is_passing != 0) {
      for_each_sum([](float* sum, float own) { __stcg(sum, own); });
    } else {
      if (step.turn > 0) for_each_sum([](const float* sum, float& own) { own += __ldcg(sum); });
      const BackwardProblem& problem = arguments_.problem;
      T* first = problem.d_q.row<T>(
          Layout::tile().sequence.query_row(Layout::place(done).head, Layout::place(done).first_row + row));
#pragma unroll
      for (int slab = 0; slab < kPieceSlabs; ++slab) {
        store_rows(first + slab * kSlabRows * problem.d_q.row_stride + column, problem.d_q.row_stride,
                   rows - slab * kSlabRows, problem.forward.dim - column, totals[slab],
                   problem.forward.transform.scale());
      }
    }
  }

  const BackwardArguments& arguments_;
  int pair_;
  RightOperand<T, Layout::kKeys, kPieceColumns> key_columns_;
};

}  // namespace fullwarp::attn::mma
