#include "support/feature_fixture.hpp"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <cstring>

#include "attention/validate.hpp"
#include "tensor/dtype.hpp"
#include "tensor/layout.hpp"
#include "tensor/shape.hpp"

namespace fullwarp::attn {
namespace {

// Lies in the gaps of the results. Every dtype holds it exactly.
constexpr float kGapMark = -12288;

Extents strides_in(Storage storage, const Extents& shape) {
  if (storage == Storage::bnhd) return {shape[1] * shape[2] * shape[3], shape[3], shape[1] * shape[3], 1};
  if (storage == Storage::gapped) return packed_strides({shape[0], shape[1], shape[2] + 3, shape[3] + 8});
  if (storage == Storage::reversed)
    return {-1, -shape[0], -shape[0] * shape[1], -shape[0] * shape[1] * shape[2]};
  return packed_strides(shape);
}

Storage storage_of(const FeatureCase& shape, int turn) {
  return shape.storage == Storage::mixed ? static_cast<Storage>((shape.seed + turn) % 3) : shape.storage;
}

/// The axes from `first` up to `end`.
TensorView some_axes(const TensorView& tensor, std::size_t first, std::size_t end) {
  const auto part = [&](const Extents& all) { return Extents(std::span(all.begin() + first, end - first)); };
  return {tensor.data, tensor.dtype, tensor.device, part(tensor.shape), part(tensor.strides)};
}

void expect_within_tolerance(const char* name, const std::vector<float>& result,
                             const ExpectedTensor& expected) {
  ASSERT_EQ(result.size(), expected.values.size()) << name;
  if (result.empty()) return;
  const std::size_t columns = result.size() / expected.has_scores.size();
  const auto tolerance = [&](std::size_t i) {
    return expected.has_scores[i / columns] != 0 ? expected.tolerance : 0;
  };
  std::vector<std::size_t> wrong;
  for (std::size_t i = 0; i < result.size(); ++i) {
    if (std::isnan(result[i]) || std::abs(result[i] - expected.values[i]) > tolerance(i)) wrong.push_back(i);
  }
  if (wrong.empty()) return;
  const std::size_t first = wrong.front();
  ADD_FAILURE() << name << " has " << wrong.size() << " wrong elements of " << result.size() << ", in rows "
                << first / columns << " to " << wrong.back() / columns
                << " (counted over batch, head and row). "
                << "The first, in column " << first % columns << ", is " << result[first] << " and should be "
                << expected.values[first] << " within " << tolerance(first) << ". Plain attention is off by "
                << expected.plain_error;
}

}  // namespace

StoredTensor::StoredTensor(DType dtype, const Extents& shape, Storage storage, float filler,
                           const measure::ActiveDevice& active)
    : view_(nullptr, dtype, active.device(), shape, strides_in(storage, shape)),
      filler_(filler),
      stream_(active.stream()) {
  if (is_empty(shape)) return;
  const auto count = static_cast<std::int64_t>(element_count(shape));
  memory_ =
      OwnedTensor(dtype, {storage == Storage::gapped ? shape[0] * view_.strides[0] : count}, active.device());
  first_ = storage == Storage::reversed ? count - 1 : 0;
  view_.data = static_cast<std::byte*>(memory_.view().data) + first_ * size_of(dtype);
}

template <class Visit>
void StoredTensor::for_each_offset(Visit visit) const {
  const Extents& shape = view_.shape;
  const Extents& strides = view_.strides;
  const std::int64_t columns = shape[3];
  const std::int64_t column_stride = strides[3];
  for (std::int64_t row = 0; row < shape[0] * shape[1] * shape[2]; ++row) {
    const std::int64_t start = first_ + row / shape[2] / shape[1] * strides[0] +
                               row / shape[2] % shape[1] * strides[1] + row % shape[2] * strides[2];
    for (std::int64_t column = 0; column < columns; ++column) visit(start + column * column_stride);
  }
}

void StoredTensor::write(const std::vector<float>& row_major) const {
  ASSERT_EQ(row_major.size(), element_count(view_.shape));
  if (row_major.empty()) return;
  std::vector<float> staged(memory_.view().shape[0], filler_);
  for_each_offset(
      [to = staged.data(), from = row_major.data()](std::int64_t offset) mutable { to[offset] = *from++; });
  copy_tensor({staged.data(), DType::fp32, Device::cpu(), memory_.view().shape}, memory_.view(), stream_);
}

void StoredTensor::fill(float value) const { write(std::vector(element_count(view_.shape), value)); }

std::vector<float> StoredTensor::read() const {
  std::vector<float> row_major(element_count(view_.shape));
  if (row_major.empty()) return row_major;
  const OwnedTensor copy = to_host(memory_.view(), DType::fp32, stream_);
  const std::span<float> staged = copy.floats();
  for_each_offset([&, from = staged.data(), to = row_major.data()](std::int64_t offset) mutable {
    *to++ = from[offset];
    from[offset] = filler_;
  });
  EXPECT_EQ(std::memcmp(staged.data(), std::vector(staged.size(), filler_).data(), staged.size_bytes()), 0)
      << "the call wrote between the rows of a result";
  return row_major;
}

OwnedTensor place_vector(const ConstTensorView& on_host, const measure::ActiveDevice& active) {
  OwnedTensor placed(on_host.dtype, on_host.shape, active.device());
  copy_dense(on_host, placed.view().data, active.device(), active.stream());
  active.synchronize();
  return placed;
}

PlacedFeatures::PlacedFeatures(const FeatureCase& shape, const FeatureInputs& inputs,
                               const measure::ActiveDevice& active)
    : q(shape.dtype, shape.query_shape(shape.dim), storage_of(shape, 0), NAN, active),
      k(shape.dtype, shape.key_shape(shape.dim), storage_of(shape, 1), NAN, active),
      v(shape.dtype, shape.key_shape(shape.value_dim), storage_of(shape, 2), NAN, active),
      d_out(shape.dtype, shape.query_shape(shape.value_dim), storage_of(shape, 2), NAN, active),
      d_log_sum_exp(DType::fp32, shape.query_shape(shape.has_d_log_sum_exp ? 1 : 0), storage_of(shape, 1),
                    NAN, active),
      out(shape.dtype, shape.query_shape(shape.value_dim), storage_of(shape, 1), kGapMark, active),
      log_sum_exp(DType::fp32, shape.query_shape(1), storage_of(shape, 0), kGapMark, active),
      d_q(shape.dtype, shape.query_shape(shape.dim), storage_of(shape, 1), kGapMark, active),
      d_k(shape.dtype, shape.key_shape(shape.dim), storage_of(shape, 2), kGapMark, active),
      d_v(shape.dtype, shape.key_shape(shape.value_dim), storage_of(shape, 0), kGapMark, active),
      d_sinks(DType::fp32, {1, 1, 1, std::ssize(shape.sinks)}, Storage::gapped, kGapMark, active),
      options{.causal = shape.causal,
              .scale = shape.scale,
              .log_sum_exp = some_axes(log_sum_exp.view(), 0, 3),
              .stream = active.stream(),
              .window = shape.window,
              .softcap = shape.softcap},
      gradients{.out = d_out.view(), .q = d_q.view(), .k = d_k.view(), .v = d_v.view()} {
  q.write(inputs.q);
  k.write(inputs.k);
  v.write(inputs.v);
  d_out.write(inputs.d_out);
  d_log_sum_exp.write(inputs.d_log_sum_exp);
  fill_results(NAN);

  const auto place = [&](const auto& values, DType dtype) -> ConstTensorView {
    return vectors_
        .emplace_back(place_vector({values.data(), dtype, Device::cpu(), {std::ssize(values)}}, active))
        .view();
  };
  if (!shape.query_lengths.empty()) options.query_lengths = place(shape.query_lengths, DType::int32);
  if (!shape.key_starts.empty()) options.key_starts = place(shape.key_starts, DType::int32);
  if (!shape.key_lengths.empty()) options.key_lengths = place(shape.key_lengths, DType::int32);
  if (shape.is_packed())
    options.packed = {place(shape.query_offsets, DType::int32), place(shape.key_offsets, DType::int32)};
  if (!shape.sinks.empty()) {
    options.sinks = place(shape.sinks, DType::fp32);
    gradients.sinks = some_axes(d_sinks.view(), 3, 4);
  }
  if (shape.has_d_log_sum_exp) gradients.log_sum_exp = some_axes(d_log_sum_exp.view(), 0, 3);
}

void PlacedFeatures::fill_results(float value) const {
  for (const StoredTensor* result : {&out, &log_sum_exp, &d_q, &d_k, &d_v, &d_sinks}) result->fill(value);
}

void PlacedFeatures::forward() const { attention(q.view(), k.view(), v.view(), out.view(), options); }

void PlacedFeatures::backward() const {
  attention_backward(q.view(), k.view(), v.view(), out.view(), gradients, options);
}

Problem PlacedFeatures::problem() const {
  return make_problem(q.view(), k.view(), v.view(), out.view(), options);
}

BackwardProblem PlacedFeatures::backward_problem() const {
  return make_backward_problem(q.view(), k.view(), v.view(), out.view(), gradients, options);
}

FeatureResults PlacedFeatures::results() const {
  return {out.read(), log_sum_exp.read(), d_q.read(), d_k.read(), d_v.read(), d_sinks.read()};
}

void expect_log_sum_exp_matches(const std::vector<float>& result, const std::vector<double>& expected,
                                double slack) {
  ASSERT_EQ(result.size(), expected.size());
  for (std::size_t row = 0; row < expected.size(); ++row) {
    if (std::isinf(expected[row])) {
      ASSERT_EQ(result[row], expected[row]) << "in the log-sum-exp of row " << row;
    } else {
      ASSERT_NEAR(result[row], expected[row], 2e-4 + 1e-5 * std::abs(expected[row]) + slack)
          << "in the log-sum-exp of row " << row;
    }
  }
}

void expect_output_matches(const FeatureResults& results, const FeatureReference& reference) {
  expect_within_tolerance("out", results.out, reference.out);
  expect_log_sum_exp_matches(results.log_sum_exp, reference.log_sum_exp, reference.log_sum_exp_tolerance);
}

void expect_gradients_match(const FeatureResults& results, const FeatureReference& reference) {
  expect_within_tolerance("the gradient of q", results.d_q, reference.d_q);
  expect_within_tolerance("the gradient of k", results.d_k, reference.d_k);
  expect_within_tolerance("the gradient of v", results.d_v, reference.d_v);
  expect_within_tolerance("the gradient of the sinks", results.d_sinks, reference.d_sinks);
}

void expect_same_bits(const FeatureResults& results, const FeatureResults& others) {
  const auto expect_same = [&](const char* name, std::vector<float> FeatureResults::* tensor) {
    const auto bits = [](float value) { return std::bit_cast<std::uint32_t>(value); };
    const auto [one, other] = std::ranges::mismatch(results.*tensor, others.*tensor, {}, bits, bits);
    EXPECT_TRUE(one == (results.*tensor).end() && other == (others.*tensor).end())
        << name << " differs from element " << one - (results.*tensor).begin() << " on";
  };
  expect_same("out", &FeatureResults::out);
  expect_same("the log-sum-exp", &FeatureResults::log_sum_exp);
  expect_same("the gradient of q", &FeatureResults::d_q);
  expect_same("the gradient of k", &FeatureResults::d_k);
  expect_same("the gradient of v", &FeatureResults::d_v);
  expect_same("the gradient of the sinks", &FeatureResults::d_sinks);
}

}  // namespace fullwarp::attn
