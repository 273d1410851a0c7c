#pragma once

#include <cstdint>
#include <vector>

#include "support/feature_case.hpp"

// Textbook attention and its gradients, in float64. It shares no code with the back ends.
namespace fullwarp::attn {

/// One result, row-major.
struct ExpectedTensor {
  std::vector<double> values;
  /// For each row: whether the mask leaves it any score. The other rows must be exactly zero.
  std::vector<char> has_scores;
  /// The largest error of plain attention done in the inputs' precision.
  double plain_error = 0;
  /// FlashAttention's rule: twice `plain_error`, plus one rounding.
  double tolerance = 0;
};

struct FeatureReference {
  ExpectedTensor out;
  std::vector<double> log_sum_exp;
  /// What the log-sum-exp may be off by, beyond fp32's own rounding.
  double log_sum_exp_tolerance = 0;
  ExpectedTensor d_q, d_k, d_v, d_sinks;
};

enum class ReferencePasses : std::uint8_t { forward, both };

[[nodiscard]] FeatureReference reference_attention(const FeatureCase& shape, const FeatureInputs& inputs,
                                                   ReferencePasses passes = ReferencePasses::both);

}  // namespace fullwarp::attn
