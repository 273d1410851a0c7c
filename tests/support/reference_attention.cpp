#include "support/reference_attention.hpp"

#include <algorithm>
#include <cmath>
#include <span>

#include "device/cpu/half.hpp"
#include "device/cpu/host.hpp"
#include "device/cpu/parallel.hpp"
#include "tensor/dtype.hpp"

namespace fullwarp::attn {
namespace {

float round_to(DType dtype, float value) {
  if (dtype == DType::fp32) return value;
  return dtype == DType::fp16 ? cpu::from_fp16(cpu::to_fp16(value)) : cpu::from_bf16(cpu::to_bf16(value));
}

std::int64_t visible_keys(const Case& shape, std::int64_t query) {
  if (shape.causal == Causal::none) return shape.keys;
  const std::int64_t last = shape.causal == Causal::top_left ? query : query + shape.keys - shape.queries;
  return std::clamp<std::int64_t>(last + 1, 0, shape.keys);
}

/// One row, in `Real`. `store` rounds each result that a framework would write to memory.
template <class Real, class Store>
Real attend(const float* query, const float* keys, const float* values, std::int64_t count, Real scale,
            std::span<Real> out, Store store) {
  const auto dim = std::ssize(out);
  std::vector<Real> scores(count);
  Real top = -INFINITY;
  for (std::int64_t key = 0; key < count; ++key) {
    Real dot = 0;
    for (std::int64_t d = 0; d < dim; ++d) dot += Real{query[d]} * keys[key * dim + d];
    scores[key] = store(dot * scale);
    top = std::max(top, scores[key]);
  }
  Real sum = 0;
  for (Real& score : scores) sum += score = std::exp(score - top);
  for (std::int64_t key = 0; key < count; ++key) {
    const Real weight = store(scores[key] / sum);
    for (std::int64_t d = 0; d < dim; ++d) out[d] += weight * values[key * dim + d];
  }
  for (Real& value : out) value = store(value);
  return top + std::log(sum);
}

}  // namespace

Reference reference_attention(const Case& shape, const Inputs& on_host) {
  const OwnedTensor q = to_host(on_host.q.view(), DType::fp32);
  const OwnedTensor k = to_host(on_host.k.view(), DType::fp32);
  const OwnedTensor v = to_host(on_host.v.view(), DType::fp32);
  const std::int64_t rows = shape.batch * shape.heads * shape.queries;
  Reference reference{std::vector<double>(rows * shape.dim), std::vector<double>(rows)};
  std::vector<float> plain(reference.out.size());

  cpu::parallel_for(rows, cpu::usable_cores(), [&](std::int64_t row, int) {
    const std::int64_t kv_head = row / shape.queries / (shape.heads / shape.kv_heads);
    const float* query = q.floats().data() + row * shape.dim;
    const float* keys = k.floats().data() + kv_head * shape.keys * shape.dim;
    const float* values = v.floats().data() + kv_head * shape.keys * shape.dim;
    const std::int64_t count = visible_keys(shape, row % shape.queries);
    reference.log_sum_exp[row] =
        attend(query, keys, values, count, shape.effective_scale(),
               std::span(reference.out).subspan(row * shape.dim, shape.dim), [](double x) { return x; });
    attend(query, keys, values, count, static_cast<float>(shape.effective_scale()),
           std::span(plain).subspan(row * shape.dim, shape.dim),
           [&](float x) { return round_to(shape.dtype, x); });
  });

  double plain_error = 0;
  double largest = 0;
  for (std::size_t i = 0; i < plain.size(); ++i) {
    plain_error = std::max(plain_error, std::abs(plain[i] - reference.out[i]));
    largest = std::max(largest, std::abs(reference.out[i]));
  }
  reference.tolerance = 2 * plain_error + 2 * unit_roundoff(shape.dtype) * largest;
  return reference;
}

}  // namespace fullwarp::attn
