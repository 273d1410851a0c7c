#pragma once

#include "attention/cuda/mma/backward/steps.cuh"
#include "attention/cuda/mma/backward/warp_rows.cuh"

namespace fullwarp::attn::mma {

/// Computes dS and dK. It has less to multiply than a value warp, so it also loads the steps and keeps
/// their turns.
template <class Layout>
class KeyWarp {
 public:
  __device__ __forceinline__ KeyWarp(const BackwardArguments& arguments, int pair)
      : arguments_(arguments), pair_(pair), rows_(arguments, pair) {}

  __device__ __forceinline__ void run() {
    if (steps_ > 0) load_step<Layout>(arguments_, 0);
    if (steps_ > 0 && pair_ == kStatisticsWarp) load_statistics<Layout>(arguments_, 0);
    // The value warps read the keys between this barrier and the next.
    if (Layout::kHoldsKeyColumns && steps_ > 0) Layout::sync_block();
    for (int done = 0; done < steps_; ++done) {
      await_own_loads();
      Layout::sync_block();
      if (done == next_task_) run_task(done);
      if (done + 1 < steps_) load_step<Layout>(arguments_, done + 1);
      compute_step(done);
      // Every task moves `next_task_` on, except a look that did not find this step's turn.
      if (done == next_task_) await_turn(done);
    }
    // Before each of these barriers, the value warps add one more step's dQ.
    Layout::sync_block();
    if (pair_ == kFinishingWarp && steps_ >= 2) finish_turn<Layout>(arguments_, steps_ - 2);
    Layout::sync_block();
    if (pair_ == kFinishingWarp && steps_ >= 1) finish_turn<Layout>(arguments_, steps_ - 1);
    rows_.store_gradient();
  }

 private:
  using T = typename Layout::T;
  static constexpr int kFragments = Layout::kFragments;
  /// A task stalls the warp that runs it, so each key warp has a different one.
  static constexpr int kFinishingWarp = 0;
  static constexpr int kLookingWarp = 1;
  static constexpr int kPlacingWarp = 2;
  static constexpr int kStatisticsWarp = 3;

  [[nodiscard]] __device__ __forceinline__ int first_task() const {
    if (pair_ == kFinishingWarp) return 2;
    return pair_ == kPlacingWarp ? kNearSteps<Layout> - 1 : 0;
  }

  __device__ __forceinline__ void run_task(int done) {
    if (pair_ == kFinishingWarp) {
      finish_turn<Layout>(arguments_, done - 2);
      ++next_task_;
    } else if (pair_ == kLookingWarp) {
      next_task_ = first_step_without_turn<Layout>(arguments_, done, steps_);
    } else if (pair_ == kStatisticsWarp) {
      if (done + 1 < steps_) load_statistics<Layout>(arguments_, done + 1);
      ++next_task_;
    } else {
      place_steps<Layout>(arguments_, done + 1 + kNearSteps<Layout>);
      next_task_ += 2 * kNearSteps<Layout>;
    }
  }

  __device__ __forceinline__ void await_turn(int done) {
    poll_or_abort([&] {
      next_task_ = first_step_without_turn<Layout>(arguments_, done, steps_);
      return next_task_ > done;
    });
    next_task_ = uniform(next_task_);
  }

  __device__ __forceinline__ void compute_step(int done) {
    const bool is_masked = Layout::place(done).is_masked != 0;
    Accumulator<kSlabRows> d_weights[Layout::kSlabs][kFragments];
#pragma unroll
    for (int slab = 0; slab < Layout::kSlabs; ++slab) {
#pragma unroll
      for (auto& fragment : d_weights[slab]) fragment.clear();
      rows_.multiply(d_weights[slab], done, slab);
    }

    Layout::weights_stored(pair_).wait_or_abort(done & 1);
    typename WarpRows<Layout, false>::Factors d_scores;
#pragma unroll
    for (int slab = 0; slab < Layout::kSlabs; ++slab) {
      Accumulator<kSlabRows> minus_delta;
      load_minus_delta(minus_delta, Layout::statistics(done) + slab);
#pragma unroll
      for (int f = 0; f < kFragments; ++f) {
        d_weights[slab][f].add(minus_delta);
        Accumulator<kSlabRows> slopes;
        slopes.load_from(Layout::weights(pair_, f, slab));
        score_gradient<T>(d_scores[f].steps[slab], slopes.values, d_weights[slab][f].values);
      }
    }
    if (is_masked) rows_.mask(d_scores, done);
    rows_.add_to_gradient(d_scores, done);
#pragma unroll
    for (int f = 0; f < kFragments; ++f)
      store_words(Layout::scores(), rows_.first_key(f), (done & 1) * Layout::kQueries, d_scores[f]);
  }

  const BackwardArguments& arguments_;
  int pair_;
  int steps_ = uniform(Layout::tile().steps);
  /// The step in which this warp's task is next due.
  int next_task_ = first_task();
  WarpRows<Layout, false> rows_;
};

}  // namespace fullwarp::attn::mma
