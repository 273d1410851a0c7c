#pragma once

#include "attention/cuda/backward/store_gradient.cuh"
#include "attention/cuda/hopper/backward/step_inputs.cuh"

namespace fullwarp::attn::hopper {

/// A warpgroup that computes dK and dV for 64 of its block's keys, and half of each step's part of dQ.
///
/// That part needs dS from both warpgroups. It is computed one step late, so that neither waits for the
/// other, and one's exponentials overlap the other's products.
template <class T, class Layout, bool kCapped>
class FusedConsumer {
 public:
  __device__ __forceinline__ FusedConsumer(const BackwardArguments& arguments, int warp)
      : arguments_(arguments), warp_(warp) {}

  __device__ __forceinline__ void run() {
    for_each_key_tile<Layout>([&](const KeyTile& tile, int steps) {
      d_keys_.clear();
      d_values_.clear();
      const int passing_steps = uniform(tile.passing_steps);
      if (steps > 0) {
        begin_tile(tile);
        step<false>(tile, false);
        for (int done = 1; done < steps; ++done) step<true>(tile, done <= passing_steps);
        values().release();
      }
      // The stores fill the waits for the other warpgroup's dS, and for the staging buffer.
      store_key_gradient<T, true>(arguments_, tile, first_key(), d_values_);
      QueryGradient d_queries;
      d_queries.clear();
      if (steps > 0) {
        start_query_gradient(d_queries);
        await<0>(d_queries);
        keys().release();
        ++tiles_;
      }
      store_key_gradient<T, false>(arguments_, tile, first_key(), d_keys_);
      if (steps > 0) deliver(d_queries, steps <= passing_steps);
    });
  }

 private:
  using QueryGradient = Accumulator<kWarpgroupRows>;
  static constexpr bool kCutsColumns = Layout::kCutsColumns;
  /// As many as there are registers for.
  static constexpr int kEarlySlabs = kCapped ? 0 : kCutsColumns ? 4 : 2;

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
    keys().slot().template clear_from<kBackwardConsumerThreads>(rows);
    values().slot().template clear_from<kBackwardConsumerThreads>(rows);
    fence_warpgroup_pair_stores();
  }

  template <bool kHasPrevious>
  __device__ __forceinline__ void step(const KeyTile& tile, bool passes_previous) {
    Accumulator<Layout::kQueries> scores;
    Accumulator<Layout::kQueries> d_weights;
    inputs_.begin_step(arguments_);
    inputs_.queries().wait();
    load_minus_delta(d_weights, inputs_.statistics());
    fence_registers(d_weights);
    multiply_async(scores, not_hoisted(keys().slot()), inputs_.queries().slot(),
                   warpgroup() * kWarpgroupRows);
    inputs_.gradients().wait();
    const LogSums<kEarlySlabs> log2_sums(inputs_.statistics());
    multiply_async<true>(d_weights, not_hoisted(values().slot()), inputs_.gradients().slot(),
                         warpgroup() * kWarpgroupRows);
    ping_pong_.wait();
    await<1>(scores);
    begin_weights<kCapped>(scores, arguments_, log2_sums);
    await<0>(d_weights);
    LeftOperand<T, Layout::kQueries> weights;
    LeftOperand<T, Layout::kQueries> d_scores;
    finish_weights_and_gradient<kCapped>(weights, d_scores, scores, d_weights, arguments_,
                                         inputs_.statistics());
    ping_pong_.signal_next();
    inputs_.mask(arguments_, tile, first_key(), weights, d_scores);

    QueryGradient d_queries;
    if constexpr (kHasPrevious) start_query_gradient(d_queries);
    accumulate_async(d_values_, weights, inputs_.gradients().slot());
    // Every warp finished the product that read this buffer before it wrote the previous step's dS.
    store_matrices(Layout::scores(inputs_.count()), first_key(), d_scores);
    accumulate_async(d_keys_, d_scores, inputs_.queries().slot());
    if constexpr (kHasPrevious) await<2>(d_queries);
    Layout::scores_written().arrive();
    if constexpr (kHasPrevious) deliver(d_queries, passes_previous);

    await<1>(d_values_);
    inputs_.gradients().release();
    await<0>(d_keys_);
    inputs_.queries().release_as_warp();
    inputs_.end_step();
  }

  __device__ __forceinline__ void start_query_gradient(QueryGradient& d_queries) const {
    Layout::scores_fenced().wait((inputs_.count() - 1) & 1);
    multiply_transposed_async(
        d_queries,
        Layout::scores(inputs_.count() - 1).template columns<kWarpgroupRows>(kCutsColumns ? 0 : warpgroup()),
        not_hoisted(keys().slot()).template columns<kWarpgroupRows>(kCutsColumns ? warpgroup() : 0));
  }

  /// Stages this block's part of dQ for another, or writes the result.
  __device__ __forceinline__ void deliver(const QueryGradient& d_queries, bool passes) const {
    const Staging staging = Layout::staging(warpgroup());
    float4* staged = shared_pointer<float4>(Layout::staging(0).buffer + warp_ * Staging::kSlabBytes);
    staging.free.wait(inputs_.count() & 1);
    if (passes) {
      d_queries.store_to(staged);
      staging.used.arrive();
      return;
    }
    staging.fetched.wait((inputs_.count() - 1) & 1);
    const QueryGradientNote note = *staging.note;
    QueryGradient total;
    total.clear();
    if (uniform(note.has_earlier) != 0) total.load_from(staged);
    total.add(d_queries);
    staging.used.arrive();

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
  /// Narrow heads are bound by the exponentials, so there the warpgroups take turns at them.
  PingPong<kCutsColumns ? 1 : 2> ping_pong_{warpgroup()};
  StepInputs<Layout> inputs_;
  Accumulator<Layout::kDim> d_keys_;
  Accumulator<Layout::kValueDim> d_values_;
};

}  // namespace fullwarp::attn::hopper
