#include "support/reference_attention.hpp"

#include <algorithm>
#include <cmath>
#include <span>
#include <type_traits>

#include "device/cpu/half.hpp"
#include "device/cpu/host.hpp"
#include "device/cpu/parallel.hpp"
#include "tensor/dtype.hpp"

namespace fullwarp::attn {
namespace {

/// The row of the keys at which a query lies. Both count from the start of their tensors.
std::int64_t position_of(const FeatureCase& shape, const SequenceRows& sequence, int query) {
  if (shape.causal == Causal::top_left)
    return shape.is_packed() ? sequence.first_key + (query - sequence.first_query) : query;
  if (shape.causal == Causal::bottom_right || shape.is_packed())
    return sequence.key_end - (sequence.query_end - query);
  return shape.keys - (shape.queries - query);
}

bool sees(const FeatureCase& shape, std::int64_t position, int key) {
  if (shape.causal != Causal::none && key > position) return false;
  if (shape.window.left && position - key > *shape.window.left) return false;
  return !shape.window.right || key - position <= *shape.window.right;
}

template <class Values>
double largest_of(const Values& values) {
  double largest = 0;
  for (const double value : values) largest = std::fmax(largest, std::abs(value));
  return largest;
}

/// Unfused attention. In `double` it is the truth. In `float` it rounds whatever a framework would write to
/// memory to the case's dtype.
template <class Real>
class PlainAttention {
 public:
  PlainAttention(const FeatureCase& shape, const FeatureInputs& inputs, ReferencePasses passes)
      : shape_(shape),
        inputs_(inputs),
        scale_(
            static_cast<Real>(shape.scale ? *shape.scale : 1 / std::sqrt(static_cast<double>(shape.dim)))) {
    const std::size_t rows = inputs.q.size() / shape.dim;
    out.resize(rows * shape.value_dim);
    log_sum_exp.assign(rows, -INFINITY);
    largest_score.resize(rows);
    query_has_scores.resize(rows);
    for (const SequenceRows& sequence : sequences_of(shape)) {
      const std::int64_t queries = sequence.query_end - sequence.first_query;
      cpu::parallel_for(shape.heads * queries, cpu::usable_cores(), [&](std::int64_t index, int) {
        attend(softmax_of(sequence, static_cast<int>(index / queries),
                          sequence.first_query + static_cast<int>(index % queries)));
      });
    }
    if (passes == ReferencePasses::both) differentiate_all();
  }

  std::vector<Real> out, log_sum_exp, d_q, d_k, d_v, d_sinks;
  std::vector<Real> largest_score;
  std::vector<char> query_has_scores, key_has_scores;
  /// The gradients of the scores are differences from a sum over the output, which is stored rounded. These
  /// are the squares of the terms of that sum, weighted as they reach each query, key and sink.
  std::vector<Real> query_terms, key_terms, sink_terms;

  [[nodiscard]] Real scale() const { return scale_; }

 private:
  struct Score {
    std::int64_t key_row;
    Real value;
    /// The derivative of `value` by the product of the query and the key.
    Real slope;
    Real weight = 0;
  };
  struct Softmax {
    std::int64_t row;
    std::vector<Score> scores{};
    Real sink_weight = 0;
    Real log_sum_exp = -INFINITY;
  };

  [[nodiscard]] Real stored(Real value) const {
    if constexpr (std::is_same_v<Real, float>) {
      if (shape_.dtype == DType::fp16) return cpu::from_fp16(cpu::to_fp16(value));
      if (shape_.dtype == DType::bf16) return cpu::from_bf16(cpu::to_bf16(value));
    }
    return value;
  }

  static Real dot(const float* left, const float* right, int count) {
    Real sum = 0;
    for (int i = 0; i < count; ++i) sum += Real{left[i]} * right[i];
    return sum;
  }

  static void add_multiple(Real factor, const float* from, int count, Real* to) {
    for (int i = 0; i < count; ++i) to[i] += factor * from[i];
  }

  [[nodiscard]] Score score_of(std::int64_t row, std::int64_t key_row) const {
    const int dim = shape_.dim;
    const Real scaled = stored(dot(&inputs_.q[row * dim], &inputs_.k[key_row * dim], dim) * scale_);
    if (shape_.softcap == 0) return {key_row, scaled, scale_};
    const Real capped = stored(std::tanh(stored(scaled / shape_.softcap)));
    return {key_row, stored(capped * shape_.softcap), scale_ * (1 - capped * capped)};
  }

  [[nodiscard]] Softmax softmax_of(const SequenceRows& sequence, int head, int query) const {
    const int kv_head = head / (shape_.heads / shape_.kv_heads);
    const std::int64_t first_key_row =
        (std::int64_t{sequence.batch} * shape_.kv_heads + kv_head) * shape_.keys;
    const std::int64_t position = position_of(shape_, sequence, query);
    Softmax softmax{(std::int64_t{sequence.batch} * shape_.heads + head) * shape_.queries + query};
    for (int key = sequence.first_key; key < sequence.key_end; ++key) {
      if (sees(shape_, position, key)) softmax.scores.push_back(score_of(softmax.row, first_key_row + key));
    }

    const Real sink = shape_.sinks.empty() ? -INFINITY : shape_.sinks[head];
    Real top = sink;
    for (const Score& score : softmax.scores) top = std::max(top, score.value);
    if (top == -INFINITY) return softmax;
    Real sum = std::exp(sink - top);
    for (Score& score : softmax.scores) sum += score.weight = std::exp(score.value - top);
    for (Score& score : softmax.scores) score.weight = stored(score.weight / sum);
    softmax.sink_weight = stored(std::exp(sink - top) / sum);
    softmax.log_sum_exp = top + std::log(sum);
    return softmax;
  }

  void attend(const Softmax& softmax) {
    const int columns = shape_.value_dim;
    const std::span<Real> row(&out[softmax.row * columns], columns);
    for (const Score& score : softmax.scores) {
      add_multiple(score.weight, &inputs_.v[score.key_row * columns], columns, row.data());
      largest_score[softmax.row] = std::max(largest_score[softmax.row], std::abs(score.value));
    }
    for (Real& value : row) value = stored(value);
    log_sum_exp[softmax.row] = softmax.log_sum_exp;
    query_has_scores[softmax.row] = softmax.scores.empty() ? 0 : 1;
  }

  void differentiate_all() {
    d_q.resize(inputs_.q.size());
    d_k.resize(inputs_.k.size());
    d_v.resize(inputs_.v.size());
    d_sinks.resize(shape_.sinks.size());
    key_has_scores.resize(inputs_.k.size() / shape_.dim);
    query_terms.resize(query_has_scores.size());
    key_terms.resize(key_has_scores.size());
    sink_terms.resize(d_sinks.size());
    const std::vector<SequenceRows> sequences = sequences_of(shape_);
    cpu::parallel_for(shape_.kv_heads, cpu::usable_cores(), [&](std::int64_t kv_head, int) {
      const int group = shape_.heads / shape_.kv_heads;
      for (auto head = static_cast<int>(kv_head * group); head < (kv_head + 1) * group; ++head) {
        for (const SequenceRows& sequence : sequences) {
          for (int query = sequence.first_query; query < sequence.query_end; ++query)
            differentiate(softmax_of(sequence, head, query), head);
        }
      }
    });
    for (std::vector<Real>* gradient : {&d_q, &d_k, &d_v}) {
      for (Real& value : *gradient) value = stored(value);
    }
  }

  /// The chain rule, step by step as autograd takes it.
  void differentiate(const Softmax& softmax, int head) {
    const int dim = shape_.dim;
    const int columns = shape_.value_dim;
    const std::int64_t row = softmax.row;
    const float* d_out = &inputs_.d_out[row * columns];
    const Real d_log_sum_exp = shape_.has_d_log_sum_exp ? inputs_.d_log_sum_exp[row] : 0;

    std::vector<Real> d_weights;
    d_weights.reserve(softmax.scores.size());
    Real mean = 0;
    for (const Score& score : softmax.scores) {
      d_weights.push_back(stored(dot(d_out, &inputs_.v[score.key_row * columns], columns)));
      mean += score.weight * d_weights.back();
    }
    Real terms = d_log_sum_exp * d_log_sum_exp;
    for (int i = 0; i < columns; ++i) terms += std::pow(d_out[i] * out[row * columns + i], Real{2});

    for (std::size_t i = 0; i < d_weights.size(); ++i) {
      const auto [key_row, value, slope, weight] = softmax.scores[i];
      const Real d_product = stored(stored(weight * (d_weights[i] - mean + d_log_sum_exp)) * slope);
      add_multiple(d_product, &inputs_.k[key_row * dim], dim, &d_q[row * dim]);
      add_multiple(d_product, &inputs_.q[row * dim], dim, &d_k[key_row * dim]);
      add_multiple(weight, d_out, columns, &d_v[key_row * columns]);
      key_has_scores[key_row] = 1;
      query_terms[row] += weight * weight * terms;
      key_terms[key_row] += weight * weight * terms;
    }
    if (d_sinks.empty()) return;
    d_sinks[head] += stored(softmax.sink_weight * (d_log_sum_exp - mean));
    sink_terms[head] += softmax.sink_weight * softmax.sink_weight * terms;
  }

  const FeatureCase& shape_;
  const FeatureInputs& inputs_;
  Real scale_;
};

}  // namespace

FeatureReference reference_attention(const FeatureCase& shape, const FeatureInputs& inputs,
                                     ReferencePasses passes) {
  const PlainAttention<double> exact(shape, inputs, passes);
  const PlainAttention<float> plain(shape, inputs, passes);

  // The second term matters only in fp32. There a back end rounds its scores as much as plain attention
  // does, but differently, and the exponential turns that into a relative error.
  const double largest_score = largest_of(exact.largest_score);
  const double rounding = unit_roundoff(shape.dtype) + unit_roundoff(DType::fp32) * (4 + 4 * largest_score);
  // `cancelled` is the size of terms that cancel in the result, though their rounding does not.
  const auto expected = [&](const std::vector<double>& values, const std::vector<float>& rounded,
                            const std::vector<char>& has_scores, double cancelled) {
    double error = 0;
    for (std::size_t i = 0; i < values.size(); ++i) error = std::max(error, std::abs(rounded[i] - values[i]));
    return ExpectedTensor{values, has_scores, error,
                          2 * error + rounding * (2 * largest_of(values) + cancelled)};
  };
  const auto size_of_terms = [](const std::vector<double>& squares) {
    return std::sqrt(largest_of(squares));
  };
  const double scale = std::abs(exact.scale());
  // A GPU's tanh is as exact as fp16.
  const bool may_approximate_tanh = shape.softcap != 0 && shape.dtype != DType::fp32;
  return {.out = expected(exact.out, plain.out, exact.query_has_scores, 0),
          .log_sum_exp = exact.log_sum_exp,
          .log_sum_exp_tolerance = may_approximate_tanh ? unit_roundoff(DType::fp16) * largest_score : 0,
          .d_q = expected(exact.d_q, plain.d_q, exact.query_has_scores,
                          size_of_terms(exact.query_terms) * scale * largest_of(inputs.k)),
          .d_k = expected(exact.d_k, plain.d_k, exact.key_has_scores,
                          size_of_terms(exact.key_terms) * scale * largest_of(inputs.q)),
          .d_v = expected(exact.d_v, plain.d_v, exact.key_has_scores, 0),
          .d_sinks = expected(exact.d_sinks, plain.d_sinks, {1}, 3 * size_of_terms(exact.sink_terms))};
}

}  // namespace fullwarp::attn
