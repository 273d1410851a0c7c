// Tensors of more than 2^31 elements. Their last rows hold a small case, whose right results are known.
#include <algorithm>
#include <cmath>

#include "base/units.hpp"
#include "support/on_backend.hpp"
#include "tensor/dtype.hpp"
#include "tensor/layout.hpp"

namespace fullwarp::attn {
namespace {

constexpr int kSmallRows = 256;
constexpr int kLargeDim = 128;
constexpr std::int64_t kPieces = (std::int64_t{1} << 31) / kLargeDim / kSmallRows + 16;
constexpr std::int64_t kLargeRows = kPieces * kSmallRows;
constexpr int kLargeWindow = 48;

/// What makes the tensors large.
enum class LargeAxis : std::uint8_t { batch, heads, length, packed };

/// `kLargeRows` rows like those of `small`.
class LargeTensor {
 public:
  LargeTensor(const StoredTensor& small, float value, Stream stream)
      : small_(small.view()),
        memory_(small_.dtype, {kLargeRows, small_.shape[3]}, small_.device),
        stream_(stream) {
    fill_tensor(rows(memory_.view(), 0, 1), value, stream);
    for (std::int64_t done = 1; done < kLargeRows; done *= 2)
      copy(rows(memory_.view(), 0, std::min(done, kLargeRows - done)), rows(memory_.view(), done, 1));
  }

  void take_last_rows() const { copy(small_, rows(memory_.view(), kLargeRows - kSmallRows, kSmallRows)); }
  void give_last_rows(int count) const {
    copy(rows(memory_.view(), kLargeRows - count, count), rows(small_, kSmallRows - count, count));
  }

  /// The log-sum-exp has a rank of 3.
  [[nodiscard]] TensorView view(LargeAxis axis, std::size_t rank = 4) const {
    Extents shape{1, 1, kLargeRows, small_.shape[3]};
    if (axis == LargeAxis::batch) shape = {kPieces, 1, kSmallRows, shape[3]};
    if (axis == LargeAxis::heads) shape = {1, kPieces, kSmallRows, shape[3]};
    return {memory_.view().data, small_.dtype, small_.device, Extents(std::span(shape.begin(), rank))};
  }

 private:
  [[nodiscard]] TensorView rows(const TensorView& of, std::int64_t first, std::int64_t count) const {
    const std::int64_t columns = small_.shape[3];
    return {static_cast<std::byte*>(of.data) + first * columns * size_of(of.dtype),
            of.dtype,
            of.device,
            {count, columns}};
  }
  void copy(const TensorView& from, const TensorView& to) const {
    copy_dense(from, to.data, to.device, stream_);
  }

  TensorView small_;
  OwnedTensor memory_;
  Stream stream_;
};

using GpuLarge = OnBackend<LargeAxis>;

TEST_P(GpuLarge, TheLastRowsAreRightInBothPasses) {
  // Eight tensors of 4 GiB, and the backward pass's sums.
  if (gpu::properties(0).memory_bytes < 56 * kGiB) GTEST_SKIP() << "it needs a GPU with 56 GiB";
  const FeatureCase shape{.dtype = DType::bf16,
                          .heads = 1,
                          .queries = kSmallRows,
                          .keys = kSmallRows,
                          .dim = kLargeDim,
                          .causal = Causal::bottom_right,
                          .window = {.left = kLargeWindow}};
  const FeatureInputs inputs = make_inputs(shape);
  const PlacedFeatures small = place(shape, inputs);
  Stream stream = active().stream();
  const LargeTensor q(small.q, 0.25F, stream);
  const LargeTensor k(small.k, 0.25F, stream);
  const LargeTensor v(small.v, 0.25F, stream);
  const LargeTensor d_out(small.d_out, 0.25F, stream);
  const LargeTensor out(small.out, NAN, stream);
  const LargeTensor log_sum_exp(small.log_sum_exp, NAN, stream);
  const LargeTensor d_q(small.d_q, NAN, stream);
  const LargeTensor d_k(small.d_k, NAN, stream);
  const LargeTensor d_v(small.d_v, NAN, stream);
  for (const LargeTensor* input : {&q, &k, &v, &d_out}) input->take_last_rows();

  const LargeAxis axis = variant();
  std::vector<int> offsets;
  for (int row = 0; row < kLargeRows - kSmallRows; row += 4001) offsets.push_back(row);
  offsets.insert(offsets.end(), {kLargeRows - kSmallRows, kLargeRows});
  const OwnedTensor placed_offsets =
      place_vector({offsets.data(), DType::int32, Device::cpu(), {std::ssize(offsets)}}, active());
  AttentionOptions options = small.options;
  options.log_sum_exp = log_sum_exp.view(axis, 3);
  if (axis == LargeAxis::packed) options.packed = {placed_offsets.view(), placed_offsets.view()};
  attention(q.view(axis), k.view(axis), v.view(axis), out.view(axis), options);
  attention_backward(q.view(axis), k.view(axis), v.view(axis), out.view(axis),
                     {.out = d_out.view(axis), .q = d_q.view(axis), .k = d_k.view(axis), .v = d_v.view(axis)},
                     options);

  // In one long sequence, the first of these rows also see earlier keys. A small call supplies those rows.
  small.forward();
  small.backward();
  for (const LargeTensor* result : {&out, &log_sum_exp, &d_q, &d_k, &d_v})
    result->give_last_rows(axis == LargeAxis::length ? kSmallRows - kLargeWindow : kSmallRows);
  const FeatureReference reference = reference_attention(shape, inputs);
  expect_output_matches(small.results(), reference);
  expect_gradients_match(small.results(), reference);
}

std::string with_axis(const ::testing::TestParamInfo<GpuLarge::ParamType>& info) {
  constexpr std::array kNames{"_batch", "_heads", "_length", "_packed"};
  return std::string(std::get<0>(info.param).name) +
         kNames.at(static_cast<std::size_t>(std::get<1>(info.param)));
}

INSTANTIATE_TEST_SUITE_P(GpuAxes, GpuLarge,
                         ::testing::Combine(::testing::Values(kGpuFlash, kGpuMma),
                                            ::testing::Values(LargeAxis::batch, LargeAxis::heads,
                                                              LargeAxis::length, LargeAxis::packed)),
                         with_axis);

}  // namespace
}  // namespace fullwarp::attn
