#pragma once

#include <cmath>

#include "base/host_device.hpp"

namespace fullwarp::attn {

/// What happens to a score, in two parts. First it is multiplied by `factor`, and under a soft cap goes
/// through tanh; that comes before the mask and the row's maximum. The softmax then applies `magnitude`
/// inside its exponential, at no cost.
struct ScoreTransform {
  /// 1, -1 or 0. Under a soft cap, the scale over the cap.
  float factor = 1;
  /// Positive.
  float magnitude = 1;
  bool is_capped = false;
  /// One for each head, or null.
  const float* sinks = nullptr;

  /// A `softcap` of 0 is none.
  [[nodiscard]] static ScoreTransform scaled_by(float scale, float softcap = 0) {
    if (scale == 0) return {0, 1};
    if (softcap > 0) return {scale / softcap, softcap, true};
    return scale < 0 ? ScoreTransform{-1, -scale} : ScoreTransform{1, scale};
  }

  /// The derivative of the whole transform. A soft cap multiplies it by 1 - tanh^2.
  [[nodiscard]] FULLWARP_HOST_DEVICE float scale() const { return factor * magnitude; }

  /// If so, kernels skip the first part.
  [[nodiscard]] FULLWARP_HOST_DEVICE bool is_identity() const { return factor == 1 && !is_capped; }
  /// The first part.
  [[nodiscard]] FULLWARP_HOST_DEVICE float operator()(float score) const {
    return is_capped ? tanhf(score * factor) : score * factor;
  }
};

/// A row's softmax once a sink has joined it.
struct WithSink {
  /// What the row's output must be multiplied by.
  float share_of_keys;
  float log_sum_exp;

  /// Either argument may be minus infinity.
  [[nodiscard]] static FULLWARP_HOST_DEVICE WithSink of(float log_sum_exp_of_keys, float sink) {
    if (sink == -INFINITY) return {1, log_sum_exp_of_keys};
    const float top = log_sum_exp_of_keys > sink ? log_sum_exp_of_keys : sink;
    const float keys = expf(log_sum_exp_of_keys - top);
    const float sum = keys + expf(sink - top);
    return {keys / sum, top + logf(sum)};
  }
};

}  // namespace fullwarp::attn
