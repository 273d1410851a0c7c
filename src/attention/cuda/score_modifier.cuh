#pragma once

#include <cmath>

#include "attention/cuda/schedule.hpp"
#include "kernels/softmax.cuh"

namespace fullwarp::attn {

/// Sets the end of the lane's two rows. The limits are counted from the lane's first column, so that each is
/// compared with a constant.
template <int kColumns>
__device__ __forceinline__ void mask_from(kernels::Accumulator<kColumns>& matrix, int upper_end,
                                          int lower_end, float value) {
#pragma unroll
  for (int i = 0; i < matrix.kSize; ++i) {
    if (matrix.column_of(i) >= (matrix.half_of(i) == 0 ? upper_end : lower_end)) matrix.values[i] = value;
  }
}

template <int kColumns>
__device__ __forceinline__ void mask_before(kernels::Accumulator<kColumns>& matrix, int upper_first,
                                            int lower_first, float value) {
#pragma unroll
  for (int i = 0; i < matrix.kSize; ++i) {
    if (matrix.column_of(i) < (matrix.half_of(i) == 0 ? upper_first : lower_first)) matrix.values[i] = value;
  }
}

template <int kColumns>
__device__ __forceinline__ void apply_cap(kernels::Accumulator<kColumns>& scores,
                                          const ScoreTransform& transform) {
#pragma unroll
  for (float& score : scores.values) score = kernels::tanh_approximate(score * transform.factor);
}

/// Applies the score transform and the mask to a warp's 16 rows. Padding past the last key is masked too.
template <bool kGeneral>
class ScoreModifier {
 public:
  ScoreModifier() = default;
  __device__ __forceinline__ ScoreModifier(const Problem& problem, const Sequence& sequence, int first_row)
      : first_row_(first_row),
        unchanged_keys_(mask_in_kernel<kGeneral>(problem).keys_seen_by_all(
            sequence, {first_row, first_row + kernels::kFragmentRows})) {
    if (changes_sign(problem.transform)) unchanged_keys_.end = 0;
  }

  template <int kKeys>
  __device__ __forceinline__ void apply(kernels::Accumulator<kKeys>& scores, const Problem& problem,
                                        const Sequence& sequence, int block) const {
    if (kGeneral && problem.transform.is_capped) apply_cap(scores, problem.transform);
    // One branch serves the sign and the mask, so that most blocks pay for one comparison.
    if (!changes(block, kKeys)) return;
    if (changes_sign(problem.transform)) {
#pragma unroll
      for (float& score : scores.values) score *= problem.transform.factor;
    }
    mask<kKeys>(scores, problem, sequence, block, -INFINITY);
  }

  [[nodiscard]] __device__ __forceinline__ bool changes(int block, int keys) const {
    return !unchanged_keys_.contains(IndexRange{block * keys, (block + 1) * keys});
  }

  /// Sets the elements of hidden keys.
  template <int kKeys>
  __device__ __forceinline__ void mask(kernels::Accumulator<kKeys>& matrix, const Problem& problem,
                                       const Sequence& sequence, int block, float value) const {
    const int first_key = block * kKeys + kernels::first_lane_column();
    const auto visible = [&](int half) {
      return mask_in_kernel<kGeneral>(problem).keys_seen_by(sequence, first_row_ + kernels::lane_row(half));
    };
    if (!kGeneral || (block + 1) * kKeys > unchanged_keys_.end)
      mask_from(matrix, visible(0).end - first_key, visible(1).end - first_key, value);
    if (unchanged_keys_.starts_after(block * kKeys))
      mask_before(matrix, visible(0).first - first_key, visible(1).first - first_key, value);
  }

 private:
  static __device__ __forceinline__ bool changes_sign(const ScoreTransform& transform) {
    return transform.factor != 1 && !(kGeneral && transform.is_capped);
  }

  int first_row_;
  IndexRange unchanged_keys_;
};

}  // namespace fullwarp::attn
