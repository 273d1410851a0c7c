#pragma once

#include <functional>
#include <vector>

#include "attention/sweep/inputs.hpp"

namespace fullwarp::attn {

/// The float64 result of one of the command's cases.
struct Reference {
  std::vector<double> out;
  std::vector<double> log_sum_exp;
  /// FlashAttention's rule: twice the largest error of plain attention done in the inputs' precision,
  /// plus one rounding of the output.
  double tolerance = 0;
};

[[nodiscard]] Reference reference_attention(const Case& shape, const Inputs& on_host);

struct Result {
  std::vector<float> out;
  std::vector<float> log_sum_exp;
};

/// A case's tensors on a device. The results start as NaN, so that an element that is never written shows.
class PlacedCase {
 public:
  PlacedCase(const Case& shape, const Inputs& on_host, const measure::ActiveDevice& active);

  [[nodiscard]] AttentionOptions options(AttentionBackend backend) const;
  void call(const AttentionOptions& options) const;
  [[nodiscard]] Result result() const;

  Inputs inputs;
  OwnedTensor out;
  OwnedTensor log_sum_exp;

 private:
  Case shape_;
  const measure::ActiveDevice& active_;
};

/// Each element is `value(row, column)`, in every head.
[[nodiscard]] OwnedTensor tensor_of(DType dtype, const Extents& shape,
                                    const std::function<float(std::int64_t, std::int64_t)>& value);

void expect_matches(const Result& result, const Reference& reference);

}  // namespace fullwarp::attn
