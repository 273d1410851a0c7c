#include <cmath>

#include "attention/cuda/element_type.cuh"
#include "attention/cuda/kernels.hpp"

namespace fullwarp::attn {
namespace {

constexpr int kThreads = 256;
constexpr int kLanes = 32;

/// Each warp takes one row of a packed B,H,N tensor.
struct WarpRow {
  std::int64_t index;
  int batch, head, row, lane;

  __device__ WarpRow(int heads, int rows)
      : index(std::int64_t{blockIdx.x} * (kThreads / kLanes) + threadIdx.x / kLanes),
        batch(static_cast<int>(index / rows / heads)),
        head(static_cast<int>(index / rows % heads)),
        row(static_cast<int>(index % rows)),
        lane(static_cast<int>(threadIdx.x) % kLanes) {}
};

template <class T>
__global__ void widen(const Input from, float* packed, const PackedShape shape) {
  const WarpRow at(shape.heads, shape.rows);
  if (at.batch >= shape.batch) return;
  const T* source = from.row<const T>(at.batch, at.head, at.row);
  for (int column = at.lane; column < shape.columns; column += kLanes) {
    packed[at.index * shape.columns + column] = static_cast<float>(source[column * from.column_stride]);
  }
}

template <class T>
__global__ void narrow(const float* packed, const Output to, const PackedShape shape) {
  const WarpRow at(shape.heads, shape.rows);
  if (at.batch >= shape.batch) return;
  T* destination = to.row<T>(at.batch, at.head, at.row);
  for (int column = at.lane; column < shape.columns; column += kLanes) {
    destination[column * to.column_stride] = static_cast<T>(packed[at.index * shape.columns + column]);
  }
}

template <class Combine>
__device__ float across_warp(float value, Combine combine) {
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(0xffffffffU, value, distance));
  }
  return value;
}

__global__ void softmax(const Problem problem, float* all_scores) {
  const WarpRow at(problem.heads, problem.queries);
  if (at.batch >= problem.batch) return;
  float* scores = all_scores + at.index * problem.keys;
  const int visible = problem.visible_keys(at.row);

  float top = -INFINITY;
#pragma unroll 8
  for (int key = at.lane; key < visible; key += kLanes) top = fmaxf(top, scores[key]);
  top = across_warp(top, [](float a, float b) { return fmaxf(a, b); });

  float sum = 0;
#pragma unroll 8
  for (int key = at.lane; key < visible; key += kLanes) sum += expf(scores[key] - top);
  sum = across_warp(sum, [](float a, float b) { return a + b; });

  const float inverse = 1 / sum;
#pragma unroll 8
  for (int key = at.lane; key < problem.keys; key += kLanes) {
    scores[key] = key < visible ? expf(scores[key] - top) * inverse : 0;
  }
  if (at.lane == 0 && problem.log_sum_exp.data != nullptr) {
    *problem.log_sum_exp.row<float>(at.batch, at.head, at.row) = top + logf(sum);
  }
}

template <class Function>
gpu::Kernel describe(Function* function) {
  return {.function = reinterpret_cast<const void*>(function), .threads = kThreads};
}

}  // namespace

gpu::Kernel widen_kernel(DType dtype) {
  return with_element_type(dtype, [](auto element) { return describe(&widen<decltype(element)>); });
}

gpu::Kernel narrow_kernel(DType dtype) {
  return with_element_type(dtype, [](auto element) { return describe(&narrow<decltype(element)>); });
}

gpu::Kernel softmax_kernel() { return describe(&softmax); }

}  // namespace fullwarp::attn
