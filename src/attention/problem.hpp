#pragma once

#include "attention/variants/key_value_source.hpp"
#include "attention/variants/mask.hpp"
#include "attention/variants/score_transform.hpp"
#include "attention/variants/sequence.hpp"
#include "fullwarp/core/device.hpp"
#include "fullwarp/tensor/dtype.hpp"

// `fullwarp::attention` is the public function, so this part's namespace is `attn`.
namespace fullwarp::attn {

inline constexpr int kWidestFlashHead = 256;

/// A checked attention call, as plain data that kernels can take.
struct Problem {
  DType dtype = DType::fp32;
  /// `math` can also write fp32 from narrower inputs, to serve as a reference.
  DType out_dtype = DType::fp32;
  Device device;
  int batch = 0;
  int heads = 0;
  int kv_heads = 0;
  /// The lengths of the longest sequence. Kernels ask `sequence` for those of their own.
  int queries = 0;
  int keys = 0;
  int dim = 0;
  Mask mask;
  ScoreTransform transform;
  InputOperand q, k, v;
  OutputOperand out;
  /// Null unless asked for.
  OutputOperand log_sum_exp;
  /// For one part of the keys, on the CPU: `log_sum_exp` then gets each row's maximum and sum, side by side.
  /// Their logarithm would round the sum away when the maximum is huge.
  bool is_key_split = false;

  [[nodiscard]] FULLWARP_HOST_DEVICE int group() const { return heads / kv_heads; }
  [[nodiscard]] FULLWARP_HOST_DEVICE Sequence sequence(int batch_index) const {
    return {batch_index, queries, keys};
  }
  [[nodiscard]] FULLWARP_HOST_DEVICE KeyValueSource key_source() const { return {k, dtype}; }
  [[nodiscard]] FULLWARP_HOST_DEVICE KeyValueSource value_source() const { return {v, dtype}; }

  /// What a plan is made for.
  [[nodiscard]] Sequence longest_sequence() const { return sequence(0); }
  /// The keys that some query sees.
  [[nodiscard]] IndexRange visible_keys() const {
    return mask.keys_seen_by_any(longest_sequence(), {0, queries});
  }
};

}  // namespace fullwarp::attn
