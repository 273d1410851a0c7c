#include <cfloat>
#include <cmath>

#include "attention/cuda/element_type.cuh"
#include "attention/cuda/kernels.hpp"

namespace fullwarp::attn {
namespace {

constexpr int kThreads = 128;
/// Splits whose loads are in flight together.
constexpr int kBatch = 16;

/// A row's output is the mean of its partial outputs, each weighted by its share of the softmax's sum.
template <class T>
__global__ void __launch_bounds__(kThreads)
    merge(const Problem problem, const Partials partials, const int splits) {
  const int row = static_cast<int>(blockIdx.x) % problem.queries;
  const int head = static_cast<int>(blockIdx.x) / problem.queries % problem.heads;
  const int batch = static_cast<int>(blockIdx.x) / problem.queries / problem.heads;
  const std::int64_t first_slot = std::int64_t{blockIdx.x} * splits;
  const float* __restrict__ log_sums = partials.log_sum_exp + first_slot;
  const float* __restrict__ outputs = partials.out + first_slot * problem.dim;

  for (int column = static_cast<int>(threadIdx.x); column < problem.dim; column += kThreads) {
    // One pass, so that no load waits for another. Finite, so that empty splits never give inf - inf.
    float reference = -FLT_MAX;
    float sum = 0;
    float value = 0;
    for (int first = 0; first < splits; first += kBatch) {
      float logs[kBatch];
      float parts[kBatch];
      float top = reference;
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const bool present = first + i < splits;
        logs[i] = present ? log_sums[first + i] : -INFINITY;
        parts[i] = present ? outputs[(first + i) * problem.dim + column] : 0;
        top = fmaxf(top, logs[i]);
      }
      sum *= __expf(reference - top);
      value *= __expf(reference - top);
      reference = top;
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        sum += __expf(logs[i] - top);
        value += __expf(logs[i] - top) * parts[i];
      }
    }
    problem.out.row<T>(batch, head, row)[column * problem.out.column_stride] =
        static_cast<T>(sum == 0 ? 0 : value / sum);
    if (column == 0 && problem.log_sum_exp.data != nullptr) {
      *problem.log_sum_exp.row<float>(batch, head, row) = reference + logf(sum);
    }
  }
}

}  // namespace

gpu::Kernel merge_kernel(DType dtype) {
  return with_element_type(dtype, [](auto element) {
    return gpu::Kernel{.function = reinterpret_cast<const void*>(&merge<decltype(element)>),
                       .threads = kThreads};
  });
}

}  // namespace fullwarp::attn
