#pragma once

#include "attention/cuda/mma/backward/pair_keys.cuh"
#include "kernels/async_copy.cuh"

namespace fullwarp::attn::mma {

/// Computes the weights, dV and dQ. A step's dQ is computed during the next step, so that one barrier of the
/// block in each step is enough.
template <class Layout>
class ValueWarp {
 public:
  __device__ __forceinline__ ValueWarp(const BackwardArguments& arguments, int pair)
      : arguments_(arguments), pair_(pair), keys_(arguments, pair) {}

  __device__ __forceinline__ void run() {
    const int steps = uniform(Layout::tile().steps);
    if (steps > 0) load_keys();
    await_own_loads();
    if constexpr (Layout::kHoldsKeyColumns) {
      Layout::sync_block();
      if (steps > 0) key_columns_.load(Layout::keys(), first_column_of(pair_));
    }
    for (int done = 0; done <= steps; ++done) {
      Layout::sync_block();
      if (done < steps) compute_step(done);
      if (done == 0) continue;
#pragma unroll 1
      for (int piece = 0; piece < kWarpPieces; ++piece)
        add_query_gradient(done - 1, piece * Layout::kPairs + pair_);
    }
    Layout::sync_block();
    keys_.store_gradient();
  }

 private:
  using T = typename Layout::T;
  static constexpr int kFragments = Layout::kFragments;
  /// A step's dQ is cut into pieces of so many slabs and columns, and a warp computes one at a time.
  static constexpr int kPieceSlabs = std::min(2, Layout::kSlabs);
  static constexpr int kPieceColumns = 32;
  static constexpr unsigned kRowPieces = Layout::kDim / kPieceColumns;
  static constexpr int kWarpPieces = Layout::kSlabs / kPieceSlabs * kRowPieces / Layout::kPairs;
  static_assert(kWarpPieces == 1 || !Layout::kHoldsKeyColumns);

  static __device__ __forceinline__ int first_column_of(unsigned piece) {
    return static_cast<int>(piece % kRowPieces) * kPieceColumns;
  }

  __device__ __forceinline__ void load_keys() const {
    const Problem& problem = arguments_.problem.forward;
    const KeyTile& tile = Layout::tile();
    load_async<Layout::kRoleThreads>(
        Layout::keys(), problem.k.row<const T>(tile.sequence.key_row(tile.kv_head, tile.first_key)),
        problem.k.row_stride, tile.sequence.keys - tile.first_key, problem.dim);
  }

  __device__ __forceinline__ void compute_step(int done) {
    const bool is_masked = Layout::place(done).is_masked != 0;
    typename PairKeys<Layout, true>::Factors weights;
    // With the products in the same branch, one slab's exponentials overlap the next slab's products.
    with_cap(arguments_, [&](auto capped) {
      Accumulator<kSlabRows> scores[Layout::kSlabs][kFragments];
      const auto multiply = [&](int slab) {
#pragma unroll
        for (auto& fragment : scores[slab]) fragment.clear();
        keys_.multiply(scores[slab], done, slab);
      };
      multiply(0);
#pragma unroll
      for (int slab = 0; slab < Layout::kSlabs; ++slab) {
        const SlabStatistics* statistics = Layout::statistics(done) + slab;
        const LogSums<1> log2_sums(statistics);
        if (slab + 1 < Layout::kSlabs) multiply(slab + 1);
#pragma unroll
        for (int f = 0; f < kFragments; ++f) {
          begin_weights<capped.value>(scores[slab][f], arguments_, log2_sums);
          finish_weights<T, capped.value>(weights[f].steps[slab], scores[slab][f].values,
                                          arguments_.scale_log2, *statistics);
          scores[slab][f].store_to(Layout::weights(pair_, f, slab));
        }
      }
    });
    Layout::announce_weights(pair_);
    if (is_masked) keys_.mask(weights, done);
    keys_.add_to_gradient(weights, done);
  }

  /// It is this block's turn. The first block stores its part, and the last writes the result.
  __device__ __forceinline__ void add_query_gradient(int done, unsigned piece) const {
    const int row =
        kPieceSlabs == Layout::kSlabs ? 0 : static_cast<int>(piece / kRowPieces) * kPieceSlabs * kSlabRows;
    const int column = first_column_of(piece);
    const StepPlace step = Layout::place(done);
    const int first_score = (done & 1) * Layout::kQueries + row;
    Accumulator<kPieceColumns> totals[kPieceSlabs];
    if constexpr (Layout::kHoldsKeyColumns) {
      multiply_transposed(totals, Layout::scores(), first_score, key_columns_);
    } else {
      multiply_transposed(totals, Layout::scores(), first_score,
                          SharedColumns<T, Layout::kKeys, Layout::kDim>(Layout::keys(), column));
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
  PairKeys<Layout, true> keys_;
  RightOperand<T, Layout::kKeys, kPieceColumns> key_columns_;
};

}  // namespace fullwarp::attn::mma
