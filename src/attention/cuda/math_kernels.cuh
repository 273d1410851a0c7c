#pragma once

#include <cmath>

#include "attention/cuda/kernels.hpp"
#include "kernels/warp.cuh"

// What the `math` back end runs beside its two matrix products.
namespace fullwarp::attn {

constexpr int kMathThreads = 256;

/// Each warp takes one row of a packed B,H,N tensor.
struct WarpRow {
  std::int64_t index;
  int batch, head, row, lane;

  __device__ WarpRow(int heads, int rows)
      : index(std::int64_t{blockIdx.x} * (kMathThreads / kernels::kWarpThreads) +
              threadIdx.x / kernels::kWarpThreads),
        batch(static_cast<int>(index / rows / heads)),
        head(static_cast<int>(index / rows % heads)),
        row(static_cast<int>(index % rows)),
        lane(static_cast<int>(threadIdx.x) % kernels::kWarpThreads) {}
};

template <class T>
__global__ void widen(const InputOperand from, float* packed, const PackedShape shape) {
  const WarpRow at(shape.heads, shape.rows);
  if (at.batch >= shape.batch) return;
  const T* source = from.row<const T>({at.batch, at.head, at.row});
  for (int column = at.lane; column < shape.columns; column += kernels::kWarpThreads) {
    packed[at.index * shape.columns + column] = static_cast<float>(source[column * from.column_stride]);
  }
}

template <class T>
__global__ void narrow(const float* packed, const OutputOperand to, const PackedShape shape) {
  const WarpRow at(shape.heads, shape.rows);
  if (at.batch >= shape.batch) return;
  T* destination = to.row<T>({at.batch, at.head, at.row});
  for (int column = at.lane; column < shape.columns; column += kernels::kWarpThreads) {
    destination[column * to.column_stride] = static_cast<T>(packed[at.index * shape.columns + column]);
  }
}

template <bool kCapped>
__global__ void softmax(const Problem problem, float* all_scores) {
  const WarpRow at(problem.heads, problem.queries);
  if (at.batch >= problem.batch) return;
  float* scores = all_scores + at.index * problem.keys;
  // A later kernel overwrites the results of padding and of bounds that are not valid.
  if (!problem.bounds.is_valid(at.batch, problem.queries, problem.keys)) return;
  const Sequence sequence = problem.sequence(at.batch);
  const IndexRange own = problem.mask.keys_seen_by(sequence, at.row);
  const IndexRange visible{sequence.first_key + own.first, sequence.first_key + own.end};
  const ScoreTransform& transform = problem.transform;
  const auto score = [&](int key) {
    return kCapped ? transform.magnitude * tanhf(scores[key] / transform.magnitude) : scores[key];
  };

  float top = -INFINITY;
#pragma unroll 8
  for (int key = visible.first + at.lane; key < visible.end; key += kernels::kWarpThreads)
    top = fmaxf(top, score(key));
  top = kernels::warp_reduce(top, [](float a, float b) { return fmaxf(a, b); });

  float sum = 0;
#pragma unroll 8
  for (int key = visible.first + at.lane; key < visible.end; key += kernels::kWarpThreads)
    sum += expf(score(key) - top);
  sum = kernels::warp_reduce(sum, [](float a, float b) { return a + b; });

  const WithSink row =
      WithSink::of(top + logf(sum), transform.sinks != nullptr ? transform.sinks[at.head] : -INFINITY);
  const float inverse = row.share_of_keys / sum;
#pragma unroll 8
  for (int key = at.lane; key < problem.keys; key += kernels::kWarpThreads) {
    scores[key] = visible.contains(key) ? expf(score(key) - top) * inverse : 0;
  }
  if (at.lane == 0 && problem.log_sum_exp.data != nullptr) {
    *problem.log_sum_exp.row<float>(sequence.query_row(at.head, at.row)) = row.log_sum_exp;
  }
}

}  // namespace fullwarp::attn
