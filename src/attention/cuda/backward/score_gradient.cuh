#pragma once

#include "attention/cuda/backward/arguments.hpp"
#include "attention/cuda/score_modifier.cuh"

// From scores to weights and to the gradient of the scores, for a warp's 16 keys. The matrices are
// transposed: a row for each key, and a column for each query.
namespace fullwarp::attn {

/// The values of the lane's four queries in one slab.
class LaneStatistic {
 public:
  __device__ __forceinline__ explicit LaneStatistic(const float* slab)
      : four_(reinterpret_cast<const float4*>(slab)[kernels::lane_index() % 4]) {}

  /// For one of the slab's eight elements in an accumulator.
  __device__ __forceinline__ float operator[](int i) const {
    return i < 4 ? (i % 2 == 0 ? four_.x : four_.y) : (i % 2 == 0 ? four_.z : four_.w);
  }

 private:
  float4 four_;
};

constexpr int kSlabElements = kSlabRows / 2;

/// The part that needs only the scores, so that it can overlap the product for dP. It leaves the weights; or
/// under a soft cap the tanh, since the gradient needs both and there are registers for only one.
template <int kQueries>
__device__ __forceinline__ void begin_weights(kernels::Accumulator<kQueries>& scores,
                                              const BackwardArguments& arguments,
                                              const SlabStatistics* statistics) {
  const ScoreTransform& transform = arguments.problem.forward.transform;
  if (transform.is_capped) {
    apply_cap(scores, transform);
    return;
  }
#pragma unroll
  for (int slab = 0; slab < kQueries / kSlabRows; ++slab) {
    const LaneStatistic log2_sum(statistics[slab].log2_sum);
#pragma unroll
    for (int i = 0; i < kSlabElements; ++i) {
      float& score = scores.values[slab * kSlabElements + i];
      score = kernels::exp2_approximate(fmaf(score, arguments.scale_log2, -log2_sum[i]));
    }
  }
}

/// After `begin_weights`. `first_key` is the warp's, counted from the tile's.
template <int kQueries>
__device__ __forceinline__ void mask_queries(kernels::Accumulator<kQueries>& scores, const Problem& problem,
                                             const KeyTile& tile, IndexRange unmasked, int first_key,
                                             int first_row) {
  if (unmasked.contains(IndexRange{first_row, first_row + kQueries})) return;
  const Sequence sequence = tile.sequence;
  const auto visible = [&](int half) {
    const int key = tile.first_key + first_key + kernels::lane_row(half);
    const IndexRange queries = problem.mask.queries_that_see(sequence, key);
    return IndexRange{queries.first, key < sequence.keys ? queries.end : 0};
  };
  const IndexRange upper = visible(0);
  const IndexRange lower = visible(1);
  const int first_query = first_row + kernels::first_lane_column();
  const float hidden = problem.transform.is_capped ? -INFINITY : 0;
  if (unmasked.starts_after(first_row))
    mask_before(scores, upper.first - first_query, lower.first - first_query, hidden);
  if (first_row + kQueries > unmasked.end)
    mask_from(scores, upper.end - first_query, lower.end - first_query, hidden);
}

template <class T>
__device__ __forceinline__ void narrow_slab(std::uint32_t (&to)[4], const float* from) {
#pragma unroll
  for (int i = 0; i < 4; ++i) to[i] = kernels::pack_pair<T>(from[2 * i], from[2 * i + 1]);
}

/// Gives one slab's weights, and leaves in its scores the weights times the slope of the cap.
template <class T, bool kCapped>
__device__ __forceinline__ void finish_weights(std::uint32_t (&weights)[4], float* scores, float scale_log2,
                                               const SlabStatistics& statistics) {
  if constexpr (kCapped) {
    const LaneStatistic log2_sum(statistics.log2_sum);
    float wide[kSlabElements];
#pragma unroll
    for (int i = 0; i < kSlabElements; ++i) {
      wide[i] = kernels::exp2_approximate(fmaf(scores[i], scale_log2, -log2_sum[i]));
      // Saturating gives a masked score a slope of 0.
      scores[i] = wide[i] * __saturatef(fmaf(-scores[i], scores[i], 1));
    }
    narrow_slab<T>(weights, wide);
  } else {
    narrow_slab<T>(weights, scores);
  }
}

/// One slab of dS, before the scale, from what `finish_weights` left.
template <class T>
__device__ __forceinline__ void score_gradient(std::uint32_t (&d_scores)[4], const float* slopes,
                                               const float* d_weights, const SlabStatistics& statistics) {
  const LaneStatistic delta(statistics.delta);
  float wide[kSlabElements];
#pragma unroll
  for (int i = 0; i < kSlabElements; ++i) wide[i] = slopes[i] * (d_weights[i] - delta[i]);
  narrow_slab<T>(d_scores, wide);
}

/// Calls `use` with `std::true_type` under a soft cap, and with `std::false_type` otherwise.
template <class Use>
__device__ __forceinline__ void with_cap(const BackwardArguments& arguments, Use use) {
  if (arguments.problem.forward.transform.is_capped) {
    use(std::true_type{});
  } else {
    use(std::false_type{});
  }
}

template <class T, int kQueries>
__device__ __forceinline__ void finish_weights_and_gradient(kernels::LeftOperand<T, kQueries>& weights,
                                                            kernels::LeftOperand<T, kQueries>& d_scores,
                                                            kernels::Accumulator<kQueries>& scores,
                                                            const kernels::Accumulator<kQueries>& d_weights,
                                                            const BackwardArguments& arguments,
                                                            const SlabStatistics* statistics) {
  with_cap(arguments, [&](auto capped) {
#pragma unroll
    for (int slab = 0; slab < kQueries / kSlabRows; ++slab) {
      float* own = scores.values + slab * kSlabElements;
      finish_weights<T, capped>(weights.steps[slab], own, arguments.scale_log2, statistics[slab]);
      score_gradient<T>(d_scores.steps[slab], own, d_weights.values + slab * kSlabElements, statistics[slab]);
    }
  });
}

}  // namespace fullwarp::attn
