#pragma once

#include "base/host_device.hpp"

namespace fullwarp::attn {

/// What happens to a score: it is multiplied by the scale, in two parts. The call operator comes before the
/// mask and the row's maximum. The softmax applies `magnitude` inside its exponential, at no cost.
struct ScoreTransform {
  /// 1, -1 or 0.
  float sign = 1;
  /// Positive.
  float magnitude = 1;

  [[nodiscard]] static ScoreTransform scaled_by(float scale) {
    if (scale == 0) return {0, 1};
    return scale < 0 ? ScoreTransform{-1, -scale} : ScoreTransform{1, scale};
  }

  [[nodiscard]] float scale() const { return sign * magnitude; }

  /// If so, kernels skip the call operator.
  [[nodiscard]] FULLWARP_HOST_DEVICE bool is_identity() const { return sign == 1; }
  [[nodiscard]] FULLWARP_HOST_DEVICE float operator()(float score) const { return score * sign; }
};

}  // namespace fullwarp::attn
