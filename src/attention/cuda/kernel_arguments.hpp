#pragma once

#include <cstdint>

#include "attention/cuda/schedule.hpp"
#include "attention/problem.hpp"

namespace fullwarp::attn {

/// The scale in the form that the softmax uses. A row's maximum is taken before scaling, which holds
/// only for a positive scale, so the sign is applied apart.
struct ScoreScale {
  /// |scale| * log2(e), or 1 for a scale of 0.
  float log2 = 1;
  /// 1, -1 or 0.
  float sign = 1;
  /// How far a raw score may pass its row's reference before the row is rescaled.
  float headroom = 0;
  /// The largest reference whose product with `log2` is still precise enough to subtract.
  float fused_limit = 0;
};

/// Where tiles leave their results when the keys are split: fp32, packed as B,H,Nq,split(,D).
struct Partials {
  /// The sum of a part's weights, and the score that they are relative to.
  struct alignas(8) Share {
    float reference, sum;
  };

  float* out = nullptr;
  Share* shares = nullptr;
};

struct KernelArguments {
  Problem problem;
  Schedule schedule;
  ScoreScale scale;
  Partials partials;
};

}  // namespace fullwarp::attn
