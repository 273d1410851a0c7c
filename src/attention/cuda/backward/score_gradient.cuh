#pragma once

#include "attention/cuda/backward/arguments.hpp"
#include "attention/cuda/score_modifier.cuh"

// From scores to weights and to the gradient of the scores, for a warp's 16 keys. The matrices are
// transposed: a row for each key, and a column for each query.
namespace fullwarp::attn {

/// The values of the lane's four queries in one slab.
class LaneStatistic {
 public:
  LaneStatistic() = default;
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

/// A step's log-sum-exps. Those of the first `kEarly` slabs are read at once, since products that run keep
/// shared memory busy, and a read then takes hundreds of cycles.
template <int kEarly = 0>
class LogSums {
 public:
  __device__ __forceinline__ explicit LogSums(const SlabStatistics* statistics) : statistics_(statistics) {
#pragma unroll
    for (int slab = 0; slab < kEarly; ++slab) early_[slab] = LaneStatistic(statistics[slab].log2_sum);
  }

  __device__ __forceinline__ LaneStatistic operator[](int slab) const {
    return slab < kEarly ? early_[slab] : LaneStatistic(statistics_[slab].log2_sum);
  }

 private:
  const SlabStatistics* statistics_;
  LaneStatistic early_[kEarly + 1];
};

/// dP is added to this.
template <int kQueries>
__device__ __forceinline__ void load_minus_delta(kernels::Accumulator<kQueries>& to,
                                                 const SlabStatistics* statistics) {
#pragma unroll
  for (int slab = 0; slab < kQueries / kSlabRows; ++slab) {
    const LaneStatistic minus_delta(statistics[slab].minus_delta);
#pragma unroll
    for (int i = 0; i < kSlabElements; ++i) to.values[slab * kSlabElements + i] = minus_delta[i];
  }
}

/// The part that needs only the scores, so that it can overlap the product for dP. It leaves the weights; or
/// under a soft cap the tanh, since the gradient needs both and there are registers for only one.
template <bool kCapped, int kQueries, int kEarly>
__device__ __forceinline__ void begin_weights(kernels::Accumulator<kQueries>& scores,
                                              const BackwardArguments& arguments,
                                              const LogSums<kEarly>& log2_sums) {
  if constexpr (kCapped) {
    apply_cap(scores, arguments.problem.forward.transform);
  } else {
#pragma unroll
    for (int slab = 0; slab < kQueries / kSlabRows; ++slab) {
      const LaneStatistic log2_sum = log2_sums[slab];
#pragma unroll
      for (int i = 0; i < kSlabElements; ++i) {
        float& score = scores.values[slab * kSlabElements + i];
        score = kernels::exp2_approximate(fmaf(score, arguments.scale_log2, -log2_sum[i]));
      }
    }
  }
}

/// Clears the elements of hidden queries in each matrix. Doing it last, on their bits, cancels a NaN too, and
/// leaves the arithmetic free of branches. `first_key` is the warp's, counted from the tile's.
template <int kQueries, class... T>
__device__ __forceinline__ void mask_queries(const Problem& problem, const KeyTile& tile, IndexRange unmasked,
                                             int first_key, int first_row,
                                             kernels::LeftOperand<T, kQueries>&... matrices) {
  if (unmasked.contains(IndexRange{first_row, first_row + kQueries})) return;
  const Sequence sequence = tile.sequence;
  const auto visible = [&](int half) {
    const int key = tile.first_key + first_key + kernels::lane_row(half);
    const IndexRange queries = problem.mask.queries_that_see(sequence, key);
    return IndexRange{queries.first, key < sequence.keys ? queries.end : 0};
  };
  const IndexRange rows[2] = {visible(0), visible(1)};
  // Keeps the queries from each row's limit on, or with `flip` those before it.
  const auto keep = [&](int upper_limit, int lower_limit, std::uint32_t flip) {
    constexpr int kElementBits = 16;
    const auto bits_before = [&](int limit) {
      return max(min(limit - first_row - kernels::first_lane_column(), kQueries), 0) * kElementBits;
    };
    const int limits[2] = {bits_before(upper_limit), bits_before(lower_limit)};
#pragma unroll
    for (int i = 0; i < kQueries / 4; ++i) {
      const std::uint32_t kept =
          __funnelshift_lc(0, ~0U, max(limits[i % 2] - i / 2 * 8 * kElementBits, 0)) ^ flip;
      ((matrices.steps[i / 4][i % 4] &= kept), ...);
    }
  };
  if (unmasked.starts_after(first_row)) keep(rows[0].first, rows[1].first, 0);
  if (first_row + kQueries > unmasked.end) keep(rows[0].end, rows[1].end, ~0U);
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
      scores[i] = wide[i] * fmaf(-scores[i], scores[i], 1);
    }
    narrow_slab<T>(weights, wide);
  } else {
    narrow_slab<T>(weights, scores);
  }
}

/// One slab of dS, before the scale, from what `finish_weights` left and dP less delta.
template <class T>
__device__ __forceinline__ void score_gradient(std::uint32_t (&d_scores)[4], const float* slopes,
                                               const float* d_weights) {
  float wide[kSlabElements];
#pragma unroll
  for (int i = 0; i < kSlabElements; ++i) wide[i] = slopes[i] * d_weights[i];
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

template <bool kCapped, class T, int kQueries>
__device__ __forceinline__ void finish_weights_and_gradient(kernels::LeftOperand<T, kQueries>& weights,
                                                            kernels::LeftOperand<T, kQueries>& d_scores,
                                                            kernels::Accumulator<kQueries>& scores,
                                                            const kernels::Accumulator<kQueries>& d_weights,
                                                            const BackwardArguments& arguments,
                                                            const SlabStatistics* statistics) {
#pragma unroll
  for (int slab = 0; slab < kQueries / kSlabRows; ++slab) {
    float* own = scores.values + slab * kSlabElements;
    finish_weights<T, kCapped>(weights.steps[slab], own, arguments.scale_log2, statistics[slab]);
    score_gradient<T>(d_scores.steps[slab], own, d_weights.values + slab * kSlabElements);
  }
}

}  // namespace fullwarp::attn
