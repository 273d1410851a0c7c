#pragma once

#include "attention/cuda/schedule.hpp"
#include "attention/cuda/work_list.hpp"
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
  TileSchedule schedule;
  kernels::SoftmaxScale scale;
  Problem problem;
  Partials partials;
  /// Takes the place of the schedule's order, if it has memory.
  WorkList work;

  /// False past the end of the work list.
  FULLWARP_HOST_DEVICE bool locate(int number, Tile& tile) const {
    WorkUnit unit;
    if (!work.locate(problem, number, unit)) return false;
    tile = make_tile(schedule, problem.mask, unit.sequence, unit.head, unit.tile);
    return true;
  }
};

}  // namespace fullwarp::attn
