#pragma once

#include "attention/cuda/mma/backward/query_gradient.cuh"
#include "attention/cuda/mma/backward/warp_rows.cuh"

namespace fullwarp::attn::mma {

/// Computes the weights, dV and dQ. A step's dQ is computed during the next step, so that one barrier of the
/// block in each step is enough.
template <class Layout>
class ValueWarp {
 public:
  __device__ __forceinline__ ValueWarp(const BackwardArguments& arguments, int pair)
      : arguments_(arguments), pair_(pair), rows_(arguments, pair) {}

  __device__ __forceinline__ void run() {
    const int steps = uniform(Layout::tile().steps);
    QueryGradient<Layout> d_queries(arguments_, pair_);
    if (steps > 0) d_queries.load_keys();
    for (int done = 0; done <= steps; ++done) {
      Layout::sync_block();
      if (done < steps) compute_step(done);
      if (done > 0) d_queries.add_step(done - 1);
    }
    Layout::sync_block();
    rows_.store_gradient();
  }

 private:
  using T = typename Layout::T;
  static constexpr int kFragments = Layout::kFragments;

  __device__ __forceinline__ void compute_step(int done) {
    const bool is_masked = Layout::place(done).is_masked != 0;
    typename WarpRows<Layout, true>::Factors weights;
    // With the products in the same branch, one slab's exponentials overlap the next slab's products.
    with_cap(arguments_, [&](auto capped) {
      Accumulator<kSlabRows> scores[Layout::kSlabs][kFragments];
      const auto multiply = [&](int slab) {
#pragma unroll
        for (auto& fragment : scores[slab]) fragment.clear();
        rows_.multiply(scores[slab], done, slab);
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
    // With `pair_`, ptxas keeps the address in local memory, which costs 7% at D=128.
    Layout::weights_stored(static_cast<int>(threadIdx.x / kWarpThreads % Layout::kPairs)).arrive();
    if (is_masked) rows_.mask(weights, done);
    rows_.add_to_gradient(weights, done);
  }

  const BackwardArguments& arguments_;
  int pair_;
  WarpRows<Layout, true> rows_;
};

}  // namespace fullwarp::attn::mma
