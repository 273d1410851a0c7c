#pragma once

#include <cfloat>
#include <cmath>

#include "attention/cuda/kernel_arguments.hpp"

namespace fullwarp::attn {

constexpr int kMergeThreads = 128;
/// Splits whose loads are in flight together.
constexpr int kMergeBatch = 16;

/// A row's output is the mean of its partial outputs, each weighted by its share of the softmax's sum.
template <class T>
__global__ void __launch_bounds__(kMergeThreads)
    merge(const Problem problem, const Partials partials, const int splits, const float scale_log2) {
  const int row = static_cast<int>(blockIdx.x) % problem.queries;
  const int head = static_cast<int>(blockIdx.x) / problem.queries % problem.heads;
  const int batch = static_cast<int>(blockIdx.x) / problem.queries / problem.heads;
  const RowIndex index = problem.dense_sequence(batch).query_row(head, row);
  const std::int64_t first_slot = std::int64_t{blockIdx.x} * splits;
  const Partials::WeightSum* __restrict__ sums = partials.sums + first_slot;
  const float* __restrict__ outputs = partials.out + first_slot * problem.value_dim;
  const auto weight_of = [=](float score, float top) { return exp2f((score - top) * scale_log2); };

  for (int column = static_cast<int>(threadIdx.x); column < problem.value_dim; column += kMergeThreads) {
    // One pass, so that no load waits for another. Finite, so that empty splits never give inf - inf.
    float reference = -FLT_MAX;
    float sum = 0;
    float value = 0;
    for (int first = 0; first < splits; first += kMergeBatch) {
      Partials::WeightSum own[kMergeBatch];
      float parts[kMergeBatch];
      float top = reference;
#pragma unroll
      for (int i = 0; i < kMergeBatch; ++i) {
        const bool present = first + i < splits;
        own[i] = present ? sums[first + i] : Partials::WeightSum{-FLT_MAX, 0};
        parts[i] = present ? outputs[(first + i) * problem.value_dim + column] : 0;
        top = fmaxf(top, own[i].reference);
      }
      sum *= weight_of(reference, top);
      value *= weight_of(reference, top);
      reference = top;
#pragma unroll
      for (int i = 0; i < kMergeBatch; ++i) {
        const float weight = own[i].sum * weight_of(own[i].reference, top);
        sum += weight;
        value += weight * parts[i];
      }
    }
    WithSink softmax{
        1, sum == 0 ? -INFINITY : fmaf(reference, scale_log2, log2f(sum)) * static_cast<float>(M_LN2)};
    if (problem.transform.sinks != nullptr)
      softmax = WithSink::of(softmax.log_sum_exp, problem.transform.sinks[head]);
    problem.out.row<T>(index)[column * problem.out.column_stride] =
        static_cast<T>(sum == 0 ? 0 : value / sum * softmax.share_of_keys);
    if (column == 0 && problem.log_sum_exp.data != nullptr)
      *problem.log_sum_exp.row<float>(index) = softmax.log_sum_exp;
  }
}

}  // namespace fullwarp::attn
