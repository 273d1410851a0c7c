#pragma once

#include <cfloat>
#include <cmath>

#include "kernels/fragment.cuh"
#include "kernels/softmax_scale.hpp"

namespace fullwarp::kernels {

__device__ __forceinline__ float exp2_approximate(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

/// To a relative error of 2^-11.
__device__ __forceinline__ float tanh_approximate(float x) {
  float y;
  asm("tanh.approx.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

/// What the output so far must be multiplied by, after a row's reference has moved.
struct Rescale {
  bool needed;
  float factors[2];

  template <int kColumns>
  __device__ __forceinline__ void apply(Accumulator<kColumns>& output) const {
    if (needed) output.scale_rows(factors);
  }
};

/// Of a lane's weights in one block.
struct WeightSums {
  /// Beyond this a weight may be infinite, or its inverse too small for fp32.
  static constexpr float kOverflow = 0x1p120F;

  float of_half[2];

  /// In any lane of the warp.
  [[nodiscard]] __device__ __forceinline__ bool exceed(float limit) const {
    return __any_sync(kWholeWarp, fmaxf(of_half[0], of_half[1]) > limit) != 0;
  }
};

struct RowTotals {
  float inverse_sum[2];
  float log_sum_exp[2];
  /// The two terms of `log_sum_exp`, which rounds the sum away when the reference is huge.
  float reference[2], sum[2];
};

/// The running softmax of a warp's 16 rows. Weights are relative to a reference that trails the row's
/// maximum by at most the headroom, so most blocks need neither shuffles nor a rescale.
class OnlineSoftmax {
 public:
  /// What to subtract from a block's scaled scores.
  struct Offsets {
    float of_half[2];
  };

  /// Turns a block of scores into weights.
  template <int kColumns>
  __device__ __forceinline__ Rescale update(Accumulator<kColumns>& scores, const SoftmaxScale& scale) {
    Offsets subtracted = offsets(scale);
    const Rescale rescale = follow_maxima(scores, subtracted, scale);
    exponentiate(scores, subtracted, sum_, scale);
    return rescale;
  }

  [[nodiscard]] __device__ __forceinline__ Offsets offsets(const SoftmaxScale& scale) const {
    return {reference_[0] * scale.log2, reference_[1] * scale.log2};
  }

  /// Raises the references and the offsets, if these scores need it.
  template <int kColumns>
  __device__ __forceinline__ Rescale follow_maxima(Accumulator<kColumns>& scores, Offsets& offsets,
                                                   const SoftmaxScale& scale) {
    float top[2];
    lane_maxima(top, scores);
    const bool moved = top[0] > reference_[0] + scale.headroom || top[1] > reference_[1] + scale.headroom;
    Rescale rescale{__any_sync(kWholeWarp, moved || largest_reference() > scale.fused_limit) != 0, {1, 1}};

    if (rescale.needed) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        rescale.factors[half] = raise(half, fmaxf(reference_[half], quad_max(top[half])), scale);
        offsets.of_half[half] = reference_[half] * scale.log2;
      }
      if (__any_sync(kWholeWarp, largest_reference() > scale.fused_limit)) {
#pragma unroll
        for (int i = 0; i < scores.kSize; ++i) scores.values[i] -= reference_[scores.half_of(i)];
        offsets = {};
      }
    }
    return rescale;
  }

  /// Whether `weigh` alone is likely to do. Huge scores would often overflow, and so would a row's first.
  [[nodiscard]] __device__ __forceinline__ bool can_skip_maxima(const SoftmaxScale& scale) const {
    constexpr float kHugeLog2 = 192;
    return largest_reference() * scale.log2 <= kHugeLog2;
  }

  /// Turns scores into weights without their maxima, which are a fifth of the work. The sums show afterwards
  /// whether the weights grew too far; `add` takes them once that is settled.
  template <int kColumns>
  static __device__ __forceinline__ WeightSums weigh(Accumulator<kColumns>& scores, const Offsets& offsets,
                                                     const SoftmaxScale& scale) {
    // Adding to -0 changes nothing, so the compiler drops that addition.
    WeightSums sums{-0.0F, -0.0F};
    exponentiate(scores, offsets, sums.of_half, scale);
    return sums;
  }

  __device__ __forceinline__ void add(const WeightSums& sums) {
    sum_[0] += sums.of_half[0];
    sum_[1] += sums.of_half[1];
  }

  /// Raises the references until no lane's weights sum to more than 1, and adds them.
  template <int kColumns>
  __device__ __forceinline__ Rescale add_scaled_down(Accumulator<kColumns>& weights, const WeightSums& sums,
                                                     const SoftmaxScale& scale) {
    Rescale rescale{true, {1, 1}};
    add(sums);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float excess = __log2f(fmaxf(quad_max(sums.of_half[half]), 1));
      rescale.factors[half] = raise(half, reference_[half] + __fdividef(excess, scale.log2), scale);
    }
    weights.scale_rows(rescale.factors);
    return rescale;
  }

  [[nodiscard]] __device__ __forceinline__ RowTotals totals(const SoftmaxScale& scale) const {
    constexpr float kLn2 = 0.693147180559945F;
    RowTotals result;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float sum = quad_sum(sum_[half]);
      result.reference[half] = reference_[half];
      result.sum[half] = sum;
      result.inverse_sum[half] = sum == 0 ? 0 : __fdividef(1, sum);
      result.log_sum_exp[half] =
          sum == 0 ? -INFINITY : fmaf(reference_[half], scale.log2, __log2f(sum)) * kLn2;
    }
    return result;
  }

 private:
  /// Returns the factor for the weights so far.
  __device__ __forceinline__ float raise(int half, float reference, const SoftmaxScale& scale) {
    const float factor = exp2_approximate((reference_[half] - reference) * scale.log2);
    sum_[half] *= factor;
    reference_[half] = reference;
    return factor;
  }

  template <int kColumns>
  static __device__ __forceinline__ void exponentiate(Accumulator<kColumns>& scores, const Offsets& offsets,
                                                      float (&sums)[2], const SoftmaxScale& scale) {
#pragma unroll
    for (int i = 0; i < scores.kSize; ++i) {
      scores.values[i] =
          exp2_approximate(fmaf(scores.values[i], scale.log2, -offsets.of_half[scores.half_of(i)]));
      sums[scores.half_of(i)] += scores.values[i];
    }
  }

  /// Four chains, since one would wait on its own latency.
  template <int kColumns>
  static __device__ __forceinline__ void lane_maxima(float (&top)[2], const Accumulator<kColumns>& scores) {
    float chains[4] = {scores.values[0], scores.values[1], scores.values[2], scores.values[3]};
#pragma unroll
    for (int i = 4; i < scores.kSize; ++i) chains[i % 4] = fmaxf(chains[i % 4], scores.values[i]);
    top[0] = fmaxf(chains[0], chains[1]);
    top[1] = fmaxf(chains[2], chains[3]);
  }

  [[nodiscard]] __device__ __forceinline__ float largest_reference() const {
    return fmaxf(fabsf(reference_[0]), fabsf(reference_[1]));
  }

  // Finite, so that a row with every score masked computes exp2(-inf) and never inf - inf.
  float reference_[2] = {-FLT_MAX, -FLT_MAX};
  /// This lane's share only.
  float sum_[2] = {0, 0};
};

}  // namespace fullwarp::kernels
