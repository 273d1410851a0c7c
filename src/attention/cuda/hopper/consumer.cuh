#pragma once

#include "attention/cuda/hopper/tile_source.cuh"
#include "attention/cuda/score_modifier.cuh"
#include "attention/cuda/store_output.cuh"
#include "kernels/mma.cuh"

namespace fullwarp::attn::hopper {

/// A warpgroup that computes 64 rows of each of its block's tiles.
///
/// Every step starts two products, this block's scores and the previous block's output, and does the
/// softmax while the second runs. The steps run on across tiles, so the tensor cores never drain.
template <class T, class Layout>
class Consumer {
  using Tiles = TileSource<Layout, true>;
  using Current = typename Tiles::Current;

 public:
  __device__ __forceinline__ Consumer(const KernelArguments& arguments, int warp)
      : arguments_(arguments),
        row_in_tile_(warp * kFragmentRows),
        queries_(Layout::queries(warp / kWarpgroupWarps)),
        ping_pong_(warp / kWarpgroupWarps) {}

  __device__ __forceinline__ void run() {
    Tiles tiles(arguments_);
    Current tile;
    // Only a work list can leave a block without a tile.
    if (!tiles.next(tile) && Layout::kGeneral) return;
    output_.clear();

    begin_tile(tile);
    start_scores();
    ping_pong_.signal_next();
    await<0>(scores_);
    softmax_step(tile, tile.last_block);
    narrow(weights_, scores_);

    while (true) {
      if constexpr (Layout::kGeneral) clear_values_past_sequence(tile);
      for (int block = tile.last_block - 1; block >= tile.first_block; --block) {
        start_scores();
        start_output();
        ping_pong_.signal_next();
        if constexpr (Layout::kSkipsMaxima) {
          step_with_optional_maxima(tile, block);
        } else {
          await<1>(scores_);
          const Rescale rescale = softmax_step(tile, block);
          finish_output();
          rescale.apply(output_);
          narrow(weights_, scores_);
        }
      }
      if constexpr (Layout::kSkipsMaxima) queries_.release_as_warp();

      const Current finished = tile;
      if (!tiles.next(tile)) break;
      begin_tile(tile);
      start_scores();
      start_output();
      ping_pong_.signal_next();
      const RowTotals totals = softmax_.totals(arguments_.scale);
      softmax_ = {};
      await<1>(scores_);
      softmax_step(tile, tile.last_block);
      finish_output();
      narrow(weights_, scores_);
      store(finished.whole(), totals);
      tiles.release(1);
      output_.clear();
    }

    start_output();
    const RowTotals totals = softmax_.totals(arguments_.scale);
    finish_output();
    store(tile.whole(), totals);
  }

 private:
  __device__ __forceinline__ void begin_tile(const Current& tile) {
    modifier_ = {arguments_.problem, tile.whole().sequence, tile.whole().first_row + row_in_tile_};
    queries_.wait();
    if constexpr (Layout::kGeneral) clear_queries_past_sequence(tile);
  }

  /// A warp's rows rescale together, so another sequence's rows would change how these are rounded.
  __device__ __forceinline__ void clear_queries_past_sequence(const Current& tile) {
    const int rows = uniform(tile.whole().sequence.queries - tile.whole().first_row) -
                     row_in_tile_ / kWarpgroupRows * kWarpgroupRows;
    if (rows >= kWarpgroupRows || arguments_.work.entries == nullptr) return;
    queries_.slot().template clear_from<kWarpgroupThreads>(rows);
    fence_warpgroup_stores();
  }

  /// Those rows are padding or another sequence's, and a weight of zero would not cancel a NaN there.
  __device__ __forceinline__ void clear_values_past_sequence(const Current& tile) {
    if (row_in_tile_ >= kWarpgroupRows) return;
    const int rows = uniform(rows_to_keep<Layout>(arguments_, tile.whole(), tile.last_block));
    if (rows >= Layout::kKeys) return;
    Layout::raw_values(values_.stage()).wait(values_.parity());
    values_.slot().template clear_from<kWarpgroupThreads>(rows);
    fence_warpgroup_stores();
    if (threadIdx.x % kWarpgroupThreads == 0) values_.publish();
  }

  __device__ __forceinline__ void start_scores() {
    // Left to itself, ptxas builds each descriptor of the queries in the lanes' registers.
    auto queries = not_hoisted(queries_.slot());
    if constexpr (Layout::kSkipsMaxima) queries.address = uniform(queries.address);
    keys_.wait();
    ping_pong_.wait();
    multiply_async(scores_, queries, keys_.slot());
  }

  __device__ __forceinline__ Rescale softmax_step(const Current& tile, int block) {
    keys_.release();
    if (!Layout::kSkipsMaxima && block == tile.first_block) queries_.release();
    modifier_.apply(scores_, arguments_.problem, tile.whole().sequence, tile.key_block(block));
    const Rescale rescale = softmax_.update(scores_, arguments_.scale);
    fence_registers(scores_);
    return rescale;
  }

  [[nodiscard]] __device__ __forceinline__ bool can_skip_maxima(const Current& tile, int block) const {
    const bool is_modified = modifier_.changes(tile.key_block(block), Layout::kKeys) ||
                             (Layout::kGeneral && arguments_.problem.transform.is_capped);
    return __any_sync(kWholeWarp, is_modified || !softmax_.can_skip_maxima(arguments_.scale)) == 0;
  }

  /// The warps of a group may differ in skipping, but must wait for their products at the same instruction.
  __device__ __forceinline__ void step_with_optional_maxima(const Current& tile, int block) {
    const SoftmaxScale& scale = arguments_.scale;
    const bool skips_maxima = can_skip_maxima(tile, block);
    await<1>(scores_);
    OnlineSoftmax::Offsets offsets = softmax_.offsets(scale);
    Rescale rescale{};
    if (!skips_maxima) {
      modifier_.apply(scores_, arguments_.problem, tile.whole().sequence, tile.key_block(block));
      rescale = softmax_.follow_maxima(scores_, offsets, scale);
    }
    // With narrow values the product is short. Mixing the narrowing in with the exponentials then gains more
    // than overlapping them with it.
    constexpr bool kWaitsFirst = Layout::kValueDim <= 64;
    if constexpr (kWaitsFirst) finish_output();
    const WeightSums sums = OnlineSoftmax::weigh(scores_, offsets, scale);
    if constexpr (!kWaitsFirst) {
      fence_registers(scores_);
      finish_output();
    }
    narrow(weights_, scores_);
    if (!sums.exceed(scale.largest_sum) && !rescale.needed) {
      softmax_.add(sums);
      keys_.release();
    } else if (!skips_maxima) {
      softmax_.add(sums);
      rescale.apply(output_);
      keys_.release();
    } else {
      scale_down_weights(sums);
    }
  }

  __device__ __forceinline__ void scale_down_weights(const WeightSums& sums) {
    const SoftmaxScale& scale = arguments_.scale;
    if (sums.exceed(WeightSums::kOverflow)) {
      // The scores are lost. Perhaps only this warp needs them again, and wgmma would take all four.
      multiply_compactly(scores_, queries_.slot(), row_in_tile_ % kWarpgroupRows, keys_.slot());
      softmax_.update(scores_, scale).apply(output_);
    } else {
      softmax_.add_scaled_down(scores_, sums, scale).apply(output_);
    }
    narrow(weights_, scores_);
    keys_.release_as_warp();
  }

  __device__ __forceinline__ void start_output() {
    values_.wait();
    accumulate_async(output_, weights_, values_.slot());
  }

  __device__ __forceinline__ void finish_output() {
    // The values are already here. The branch in this wait keeps ptxas from moving `await`
    // above the softmax.
    values_.wait();
    await<0>(output_);
    values_.release();
  }

  __device__ __forceinline__ void store(const Tile& tile, const RowTotals& totals) const {
    store_output<T, Layout>(arguments_, tile, tile.first_row + row_in_tile_, output_, totals);
  }

  const KernelArguments& arguments_;
  int row_in_tile_;
  typename Layout::QueryRing queries_;
  typename Layout::KeyRing keys_ = Layout::keys();
  typename Layout::ValueRing values_ = Layout::values();
  PingPong<Layout::kPingPongConsumers> ping_pong_;
  ScoreModifier<Layout::kGeneral> modifier_;
  OnlineSoftmax softmax_;
  Accumulator<Layout::kKeys> scores_;
  LeftOperand<T, Layout::kKeys> weights_;
  Accumulator<Layout::kValueDim> output_;
};

}  // namespace fullwarp::attn::hopper
