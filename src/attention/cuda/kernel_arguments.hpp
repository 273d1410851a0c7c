#pragma once

#include "attention/cuda/schedule.hpp"
#include "attention/problem.hpp"
#include "kernels/softmax_scale.hpp"

namespace fullwarp::attn {

/// Where tiles leave their results when the keys are split: fp32, packed as B,H,Nq,split(,D).
struct Partials {
  /// The sum of a part's weights, and the score that they are relative to.
  struct alignas(8) WeightSum {
    float reference, sum;
  };

  float* out = nullptr;
  WeightSum* sums = nullptr;
};

struct KernelArguments {
  Problem problem;
  TileSchedule schedule;
  kernels::SoftmaxScale scale;
  Partials partials;
};

}  // namespace fullwarp::attn
