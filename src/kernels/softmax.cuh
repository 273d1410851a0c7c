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
  /// Turns a block of scores into weights.
  template <int kColumns>
  __device__ __forceinline__ Rescale update(Accumulator<kColumns>& scores, const SoftmaxScale& scale) {
    float top[2];
    lane_maxima(top, scores);
    const bool moved = top[0] > reference_[0] + scale.headroom || top[1] > reference_[1] + scale.headroom;
    Rescale rescale{__any_sync(kWholeWarp, moved || beyond_fused_limit(scale)) != 0, {1, 1}};
    float offset[2] = {reference_[0] * scale.log2, reference_[1] * scale.log2};

    if (rescale.needed) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float raised = fmaxf(reference_[half], quad_max(top[half]));
        rescale.factors[half] = exp2_approximate((reference_[half] - raised) * scale.log2);
        sum_[half] *= rescale.factors[half];
        reference_[half] = raised;
        offset[half] = raised * scale.log2;
      }
      if (__any_sync(kWholeWarp, beyond_fused_limit(scale))) {
#pragma unroll
        for (int i = 0; i < scores.kSize; ++i) scores.values[i] -= reference_[scores.half_of(i)];
        offset[0] = offset[1] = 0;
      }
    }

#pragma unroll
    for (int i = 0; i < scores.kSize; ++i) {
      scores.values[i] = exp2_approximate(fmaf(scores.values[i], scale.log2, -offset[scores.half_of(i)]));
      sum_[scores.half_of(i)] += scores.values[i];
    }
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
  /// Four chains, since one would wait on its own latency.
  template <int kColumns>
  static __device__ __forceinline__ void lane_maxima(float (&top)[2], const Accumulator<kColumns>& scores) {
    float chains[4] = {scores.values[0], scores.values[1], scores.values[2], scores.values[3]};
#pragma unroll
    for (int i = 4; i < scores.kSize; ++i) chains[i % 4] = fmaxf(chains[i % 4], scores.values[i]);
    top[0] = fmaxf(chains[0], chains[1]);
    top[1] = fmaxf(chains[2], chains[3]);
  }

  [[nodiscard]] __device__ __forceinline__ bool beyond_fused_limit(const SoftmaxScale& scale) const {
    return fmaxf(fabsf(reference_[0]), fabsf(reference_[1])) > scale.fused_limit;
  }

  // Finite, so that a row with every score masked computes exp2(-inf) and never inf - inf.
  float reference_[2] = {-FLT_MAX, -FLT_MAX};
  /// This lane's share only.
  float sum_[2] = {0, 0};
};

}  // namespace fullwarp::kernels
