#include "support/attention_fixture.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "support/feature_fixture.hpp"
#include "tensor/dtype.hpp"

namespace fullwarp::attn {

namespace {

std::vector<float> floats_of(const OwnedTensor& tensor, Stream stream = nullptr) {
  const OwnedTensor copy = to_host(tensor.view(), DType::fp32, stream);
  return {copy.floats().begin(), copy.floats().end()};
}

}  // namespace

Reference reference_attention(const Case& shape, const Inputs& on_host) {
  const auto size = [](std::int64_t value) { return static_cast<int>(value); };
  const FeatureReference reference = reference_attention(
      FeatureCase{.dtype = shape.dtype,
                  .batch = size(shape.batch),
                  .heads = size(shape.heads),
                  .kv_heads = size(shape.kv_heads),
                  .queries = size(shape.queries),
                  .keys = size(shape.keys),
                  .dim = size(shape.dim),
                  .causal = shape.causal,
                  .scale = shape.scale},
      {floats_of(on_host.q), floats_of(on_host.k), floats_of(on_host.v)}, ReferencePasses::forward);
  double largest = 0;
  for (const double value : reference.out.values) largest = std::max(largest, std::abs(value));
  return {reference.out.values, reference.log_sum_exp,
          2 * reference.out.plain_error + 2 * unit_roundoff(shape.dtype) * largest};
}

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
  return {floats_of(out, active_.stream()), floats_of(log_sum_exp, active_.stream())};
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
  expect_log_sum_exp_matches(result.log_sum_exp, reference.log_sum_exp);
}

}  // namespace fullwarp::attn
