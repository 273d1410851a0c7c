#pragma once

#include "attention/cuda/backward/store_gradient.cuh"
#include "attention/cuda/hopper/backward/step_inputs.cuh"

namespace fullwarp::attn::hopper {

/// A warpgroup that computes dK and dV for 64 of its block's keys, and half of each step's part of dQ.
///
/// That part needs dS from both warpgroups. It is computed one step late, so that neither waits for the
/// other, and one's exponentials overlap the other's products.
template <class T, class Layout>
class FusedConsumer {
 public:
  __device__ __forceinline__ FusedConsumer(const BackwardArguments& arguments, int warp)
      : arguments_(arguments), warp_(warp) {}

  __device__ __forceinline__ void run() {
    for_each_key_tile<Layout>([&](const KeyTile& tile, int steps) {
      d_keys_.clear();
      d_values_.clear();
      if (steps > 0) {
        begin_tile(tile);
        step<false>(tile);
        for (int done = 1; done < steps; ++done) step<true>(tile);
        values().release();
        QueryGradient d_queries;
        start_query_gradient(d_queries);
        await<0>(d_queries);
        keys().release();
        ++tiles_;
        pass_query_gradient(d_queries);
      }
      store_key_gradient<T, true>(arguments_, tile, first_key(), 0, d_values_);
      store_key_gradient<T, false>(arguments_, tile, first_key(), 0, d_keys_);
    });
  }

 private:
  using QueryGradient = Accumulator<kWarpgroupRows>;
  /// dQ is cut between the warpgroups by columns where it has enough, and else by rows.
  static constexpr bool kCutsColumns = Layout::kDim > kWarpgroupRows;

  [[nodiscard]] __device__ __forceinline__ int warpgroup() const { return warp_ / kWarpgroupWarps; }
  [[nodiscard]] __device__ __forceinline__ int first_key() const { return warp_ * kFragmentRows; }

  [[nodiscard]] __device__ __forceinline__ auto keys() const { return Layout::keys().after(tiles_); }
  [[nodiscard]] __device__ __forceinline__ auto values() const { return Layout::values().after(tiles_); }

  __device__ __forceinline__ void begin_tile(const KeyTile& tile) {
    inputs_.begin_tile(tile);
    keys().wait();
    values().wait();
    const int rows = uniform(tile.sequence.keys - tile.first_key);
    if (rows >= Layout::kKeys) return;
    keys().slot().template clear_from<kWarpgroupThreads>(rows);
    values().slot().template clear_from<kWarpgroupThreads>(rows);
    fence_warpgroup_stores();
  }

  template <bool kHasPrevious>
  __device__ __forceinline__ void step(const KeyTile& tile) {
    Accumulator<Layout::kQueries> scores;
    Accumulator<Layout::kQueries> d_weights;
    inputs_.begin_step(arguments_);
    inputs_.queries().wait();
    multiply_async(scores, not_hoisted(keys().slot()), inputs_.queries().slot(),
                   warpgroup() * kWarpgroupRows);
    inputs_.gradients().wait();
    multiply_async(d_weights, not_hoisted(values().slot()), inputs_.gradients().slot(),
                   warpgroup() * kWarpgroupRows);
    await<1>(scores);
    inputs_.begin_weights(scores, arguments_, tile, first_key());
    await<0>(d_weights);
    LeftOperand<T, Layout::kQueries> weights;
    LeftOperand<T, Layout::kQueries> d_scores;
    finish_weights_and_gradient(weights, d_scores, scores, d_weights, arguments_, inputs_.statistics());

    QueryGradient d_queries;
    if constexpr (kHasPrevious) start_query_gradient(d_queries);
    accumulate_async(d_values_, weights, inputs_.gradients().slot());
    // Every warp finished the product that read this buffer before it wrote the previous step's dS.
    store_matrices(Layout::scores(inputs_.count()), first_key(), d_scores);
    fence_shared_stores();
    accumulate_async(d_keys_, d_scores, inputs_.queries().slot());
    if constexpr (kHasPrevious) await<2>(d_queries);
    Layout::scores_written().arrive_as_warp();
    if constexpr (kHasPrevious) pass_query_gradient(d_queries);

    await<1>(d_values_);
    inputs_.gradients().release();
    await<0>(d_keys_);
    inputs_.queries().release();
    inputs_.end_step();
  }

  __device__ __forceinline__ void start_query_gradient(QueryGradient& d_queries) const {
    Layout::scores_written().wait((inputs_.count() - 1) & 1);
    multiply_transposed_async(
        d_queries,
        Layout::scores(inputs_.count() - 1).template columns<kWarpgroupRows>(kCutsColumns ? 0 : warpgroup()),
        not_hoisted(keys().slot()).template columns<kWarpgroupRows>(kCutsColumns ? warpgroup() : 0));
  }

  __device__ __forceinline__ void pass_query_gradient(const QueryGradient& d_queries) const {
    Layout::staging_ready().wait((inputs_.count() - 1) & 1);
    float4* staged = shared_pointer<float4>(Layout::staging() + warp_ * d_queries.kBytes);
    const QueryGradientNote note = *Layout::note();
    if (uniform(note.rows) == 0) {
      d_queries.store_to(staged);
      fence_shared_stores();
      Layout::staging_used().arrive_as_warp();
      return;
    }
    Accumulator<kWarpgroupRows> total;
    total.clear();
    if (uniform(note.has_earlier) != 0) total.load_from(staged);
    total.add(d_queries);
    Layout::staging_used().arrive_as_warp();

    const BackwardProblem& problem = arguments_.problem;
    const int row = (kCutsColumns ? warp_ % kWarpgroupWarps : warp_) * kFragmentRows;
    const int column = kCutsColumns ? warpgroup() * kWarpgroupRows : 0;
    store_rows(problem.d_q.row<T>(note.first_row) + row * problem.d_q.row_stride + column,
               problem.d_q.row_stride, note.rows - row, problem.forward.dim - column, total,
               problem.forward.transform.scale());
  }

  const BackwardArguments& arguments_;
  int warp_;
  /// Of those that had steps, and so loaded their keys.
  unsigned tiles_ = 0;
  StepInputs<Layout> inputs_;
  Accumulator<Layout::kDim> d_keys_;
  Accumulator<Layout::kValueDim> d_values_;
};

}  // namespace fullwarp::attn::hopper
