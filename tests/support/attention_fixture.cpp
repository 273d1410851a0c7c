#include "support/attention_fixture.hpp"

#include <gtest/gtest.h>

#include <cmath>

namespace fullwarp::attn {

PlacedCase::PlacedCase(const Case& shape, const Inputs& on_host, const measure::ActiveDevice& active)
    : inputs(place_inputs(on_host, shape, active)),
      out(shape.dtype, shape.query_shape(), strides_for(shape.query_shape(), shape.layout), active.device(),
          allocator_for(active.device())),
      log_sum_exp(DType::fp32, {shape.batch, shape.heads, shape.queries}, active.device()),
      shape_(shape),
      active_(active) {
  fill_tensor(out.view(), NAN, active.stream());
  fill_tensor(log_sum_exp.view(), NAN, active.stream());
}

AttentionOptions PlacedCase::options(AttentionBackend backend) const {
  return {.causal = shape_.causal,
          .scale = shape_.scale,
          .backend = backend,
          .log_sum_exp = log_sum_exp.view(),
          .stream = active_.stream()};
}

void PlacedCase::call(const AttentionOptions& options) const {
  attention(inputs.q.view(), inputs.k.view(), inputs.v.view(), out.view(), options);
}

Result PlacedCase::result() const {
  const auto fetch = [&](const OwnedTensor& tensor) {
    const OwnedTensor copy = to_host(tensor.view(), DType::fp32, active_.stream());
    return std::vector(copy.floats().begin(), copy.floats().end());
  };
  return {fetch(out), fetch(log_sum_exp)};
}

OwnedTensor tensor_of(DType dtype, const Extents& shape,
                      const std::function<float(std::int64_t, std::int64_t)>& value) {
  const OwnedTensor wide(DType::fp32, shape);
  std::int64_t index = 0;
  for (float& element : wide.floats()) {
    element = value(index / shape[3] % shape[2], index % shape[3]);
    ++index;
  }
  return to_host(wide.view(), dtype);
}

void expect_matches(const Result& result, const Reference& reference) {
  ASSERT_EQ(result.out.size(), reference.out.size());
  for (std::size_t i = 0; i < result.out.size(); ++i) {
    ASSERT_LE(std::abs(result.out[i] - reference.out[i]), reference.tolerance) << "at element " << i;
  }
  for (std::size_t row = 0; row < reference.log_sum_exp.size(); ++row) {
    const double expected = reference.log_sum_exp[row];
    if (std::isinf(expected)) {
      ASSERT_EQ(result.log_sum_exp[row], expected) << "in the log-sum-exp of row " << row;
    } else {
      ASSERT_NEAR(result.log_sum_exp[row], expected, 2e-4 + 1e-5 * std::abs(expected))
          << "in the log-sum-exp of row " << row;
    }
  }
}

}  // namespace fullwarp::attn
