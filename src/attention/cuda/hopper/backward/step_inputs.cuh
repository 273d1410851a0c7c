#pragma once

#include "attention/cuda/backward/score_gradient.cuh"
#include "attention/cuda/hopper/backward/block_layout.cuh"

namespace fullwarp::attn::hopper {

/// A consumer's view of the steps: the queries, their statistics and the gradient of their output.
template <class Layout>
class StepInputs {
 public:
  __device__ __forceinline__ void begin_tile(const KeyTile& tile) {
    step_ = uniform(tile.first_step);
    step_stride_ = uniform(tile.step_stride);
    rows_ = uniform(tile.sequence.queries);
    unmasked_ = {uniform(tile.unmasked_queries.first), uniform(tile.unmasked_queries.end)};
  }

  /// Rows past the sequence are padding or another sequence's, and a weight of zero would not cancel a NaN
  /// there.
  __device__ __forceinline__ void begin_step(const BackwardArguments& arguments) {
    first_row_ = arguments.group.quotient(step_) * Layout::kQueries;
    step_ += step_stride_;
    const int rows = rows_ - first_row_;
    if (rows >= Layout::kQueries) return;
    queries().wait();
    gradients().wait();
    queries().slot().template clear_from<kBackwardConsumerThreads>(rows);
    gradients().slot().template clear_from<kBackwardConsumerThreads>(rows);
    const int offset = static_cast<int>(threadIdx.x) % kBackwardConsumerThreads * kChunkBytes;
    if (offset >= QueryScratch::slabs_in(rows) * static_cast<int>(sizeof(SlabStatistics)) &&
        offset < Layout::kStatisticsBytes)
      *shared_pointer<uint4>(Layout::statistics(queries().stage()) + offset) = {};
    // With wide heads, each warpgroup has a loop of its own.
    fence_warpgroup_pair_stores<false>();
  }

  [[nodiscard]] __device__ __forceinline__ const SlabStatistics* statistics() const {
    return shared_pointer<SlabStatistics>(Layout::statistics(queries().stage()));
  }

  template <class... Matrices>
  __device__ __forceinline__ void mask(const BackwardArguments& arguments, const KeyTile& tile, int first_key,
                                       Matrices&... matrices) const {
    mask_queries<Layout::kQueries>(arguments.problem.forward, tile, unmasked_, first_key, first_row_,
                                   matrices...);
  }

  __device__ __forceinline__ void end_step() { count_ = count_ == kCountPeriod - 1 ? 0 : count_ + 1; }

  /// Of the steps before this one, over all tiles. Only its remainder by 2 or 4 is exact.
  [[nodiscard]] __device__ __forceinline__ unsigned count() const { return count_; }
  [[nodiscard]] __device__ __forceinline__ auto queries() const { return Layout::queries().after(count_); }
  [[nodiscard]] __device__ __forceinline__ auto gradients() const {
    return Layout::gradients().after(count_);
  }

 private:
  /// One count places every ring, since registers are scarce. Rings of two and of three stages repeat after
  /// this.
  static constexpr unsigned kCountPeriod = 12;

  unsigned count_ = 0;
  int step_, step_stride_, first_row_, rows_;
  IndexRange unmasked_;
};

/// Calls `run(tile, steps)` for each tile that the loader announces.
template <class Layout, class Run>
__device__ __forceinline__ void for_each_key_tile(Run run) {
  for (unsigned count = 0;; ++count) {
    const auto tiles = [&] { return Layout::tiles().after(count); };
    tiles().wait();
    const int steps = uniform(tiles().slot()->steps);
    if (steps < 0) return;
    run(*tiles().slot(), steps);
    tiles().release_as_warp();
  }
}

}  // namespace fullwarp::attn::hopper
