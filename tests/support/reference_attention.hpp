#pragma once

#include <vector>

#include "attention/sweep/inputs.hpp"

namespace fullwarp::attn {

/// Textbook attention in float64. It shares no code with the back ends.
struct Reference {
  std::vector<double> out;
  std::vector<double> log_sum_exp;
  /// FlashAttention's rule: twice the largest error of plain attention done in the inputs' precision,
  /// plus one rounding of the output.
  double tolerance = 0;
};

[[nodiscard]] Reference reference_attention(const Case& shape, const Inputs& on_host);

}  // namespace fullwarp::attn
