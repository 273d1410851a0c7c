#pragma once

#include "attention/cuda/mma/backward/pair_keys.cuh"
#include "attention/cuda/mma/backward/steps.cuh"

namespace fullwarp::attn::mma {

/// Computes dS and dK. It has less to multiply than a value warp, so it also loads the steps and keeps
/// their turns.
template <class Layout>
class KeyWarp {
 public:
  __device__ __forceinline__ KeyWarp(const BackwardArguments& arguments, int pair)
      : arguments_(arguments), pair_(pair), keys_(arguments, pair) {}

  __device__ __forceinline__ void run() {
    if (steps_ > 0) load_step<Layout>(arguments_, 0);
    if (steps_ > 0 && pair_ == kStatisticsPair) load_statistics<Layout>(arguments_, 0);
    // The value warps read the keys between this barrier and the next.
    if constexpr (Layout::kHoldsKeyColumns) Layout::sync_block();
    for (int done = 0; done < steps_; ++done) {
      await_own_loads();
      Layout::sync_block();
      if (done == next_task_) run_task(done);
      if (done + 1 < steps_) load_step<Layout>(arguments_, done + 1);
      compute_step(done);
      // The task is still due only if it looked for this step's turn in vain.
      if (done == next_task_) await_turn(done);
    }
    // Before each of these barriers, the value warps add one more step's dQ.
    Layout::sync_block();
    if (pair_ == kFinishingPair && steps_ >= 2) finish_turn<Layout>(arguments_, steps_ - 2);
    Layout::sync_block();
    if (pair_ == kFinishingPair && steps_ >= 1) finish_turn<Layout>(arguments_, steps_ - 1);
    keys_.store_gradient();
  }

 private:
  using T = typename Layout::T;
  static constexpr int kFragments = Layout::kFragments;
  /// Each of these tasks stalls its warp, so each has its own.
  static constexpr int kFinishingPair = 0;
  static constexpr int kLookingPair = 1;
  static constexpr int kPlacingPair = 2;
  static constexpr int kStatisticsPair = 3;

  [[nodiscard]] __device__ __forceinline__ int first_task() const {
    if (pair_ == kFinishingPair) return 2;
    return pair_ == kPlacingPair ? kNearSteps<Layout> - 1 : 0;
  }

  __device__ __forceinline__ void run_task(int done) {
    if (pair_ == kFinishingPair) {
      finish_turn<Layout>(arguments_, done - 2);
      ++next_task_;
    } else if (pair_ == kLookingPair) {
      next_task_ = first_step_without_turn<Layout>(arguments_, done, steps_);
    } else if (pair_ == kStatisticsPair) {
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
      keys_.multiply(d_weights[slab], done, slab);
    }

    Layout::await_weights(pair_);
    typename PairKeys<Layout, false>::Factors d_scores;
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
    if (is_masked) keys_.mask(d_scores, done);
    keys_.add_to_gradient(d_scores, done);
#pragma unroll
    for (int f = 0; f < kFragments; ++f)
      store_words(Layout::scores(), keys_.first_key(f), (done & 1) * Layout::kQueries, d_scores[f]);
  }

  const BackwardArguments& arguments_;
  int pair_;
  int steps_ = uniform(Layout::tile().steps);
  /// The step in which this warp's task is next due.
  int next_task_ = first_task();
  PairKeys<Layout, false> keys_;
};

}  // namespace fullwarp::attn::mma
