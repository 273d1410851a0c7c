#pragma once

#include <cmath>

#include "attention/problem.hpp"
#include "kernels/fragment.cuh"

namespace fullwarp::attn {

/// Applies the score transform and the mask to a warp's 16 rows. Padding past the last key is masked too.
class ScoreModifier {
 public:
  ScoreModifier() = default;
  __device__ __forceinline__ ScoreModifier(const Problem& problem, int batch, int first_row)
      : first_row_(first_row),
        unchanged_keys_(problem.transform.is_identity()
                            ? problem.mask.keys_seen_by_all(problem.dense_sequence(batch),
                                                            {first_row, first_row + kernels::kFragmentRows})
                            : IndexRange{}) {}

  template <int kKeys>
  __device__ __forceinline__ void apply(kernels::Accumulator<kKeys>& scores, const Problem& problem,
                                        int batch, int block) const {
    // One branch serves both, so that most blocks pay for one comparison.
    if (unchanged_keys_.contains(IndexRange{block * kKeys, (block + 1) * kKeys})) return;
    if (!problem.transform.is_identity()) {
#pragma unroll
      for (int i = 0; i < scores.kSize; ++i) scores.values[i] = problem.transform(scores.values[i]);
    }

    const Sequence sequence = problem.dense_sequence(batch);
    const int first_key = block * kKeys + kernels::first_lane_column();
    const IndexRange visible[2] = {problem.mask.keys_seen_by(sequence, first_row_ + kernels::lane_row(0)),
                                   problem.mask.keys_seen_by(sequence, first_row_ + kernels::lane_row(1))};
    // Counted from the lane's first key, so that each score is compared with a constant.
    const int ends[2] = {visible[0].end - first_key, visible[1].end - first_key};
#pragma unroll
    for (int i = 0; i < scores.kSize; ++i) {
      const int half = scores.half_of(i);
      const int column = scores.column_of(i);
      if (column >= ends[half]) scores.values[i] = -INFINITY;
      if (visible[half].starts_after(first_key + column)) scores.values[i] = -INFINITY;
    }
  }

 private:
  int first_row_;
  IndexRange unchanged_keys_;
};

}  // namespace fullwarp::attn
