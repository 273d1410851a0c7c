#pragma once

#include <cmath>
#include <numbers>

#include "attention/cuda/backward/arguments.hpp"
#include "kernels/fragment.cuh"

// The backward pass's work on single rows, before and after its products.
namespace fullwarp::attn {

constexpr int kRowKernelThreads = 256;
constexpr float kLog2E = std::numbers::log2e_v<float>;

__device__ __forceinline__ std::int64_t warp_in_grid() {
  return std::int64_t{blockIdx.x} * (kRowKernelThreads / kernels::kWarpThreads) +
         threadIdx.x / kernels::kWarpThreads;
}

__device__ __forceinline__ bool bounds_are_valid(const BackwardArguments& arguments) {
  return arguments.work.entries == nullptr || arguments.work.totals->is_valid != 0;
}

/// The last sequence that starts at or before this slab, or the first.
__device__ __forceinline__ int sequence_with_slab(const Problem& problem, int slab) {
  if (!problem.bounds.is_packed()) return slab / QueryScratch::slabs_in(problem.queries);
  int low = 0;
  for (int high = problem.bounds.packed_count; high - low > 1;) {
    const int middle = (low + high) / 2;
    (QueryScratch::first_slab(problem, middle, problem.bounds.query_offsets[middle]) <= slab ? low : high) =
        middle;
  }
  return low;
}

template <class T>
__device__ __forceinline__ float dot_of_chunks(uint4 left, uint4 right) {
  constexpr int kElements = sizeof(uint4) / sizeof(T);
  T a[kElements];
  T b[kElements];
  memcpy(a, &left, sizeof a);
  memcpy(b, &right, sizeof b);
  float sum = 0;
#pragma unroll
  for (int i = 0; i < kElements; ++i) sum = fmaf(static_cast<float>(a[i]), static_cast<float>(b[i]), sum);
  return sum;
}

/// Eight lanes share a row, and each lane has four rows, so that many loads are in flight.
template <class T>
__global__ void __launch_bounds__(kRowKernelThreads)
    prepare_backward(const __grid_constant__ BackwardArguments arguments) {
  constexpr int kRowLanes = 8;
  constexpr int kLaneRows = kSlabRows * kRowLanes / kernels::kWarpThreads;
  constexpr int kChunkColumns = sizeof(uint4) / sizeof(T);
  const BackwardProblem& problem = arguments.problem;
  const Problem& forward = problem.forward;
  const QueryScratch& scratch = arguments.scratch;
  if (blockIdx.x == 0 && threadIdx.x == 0) {
    arguments.work.totals->claimed = 0;
    if (arguments.query_work.totals != nullptr) arguments.query_work.totals->claimed = 0;
  }
  // In the order of memory, for either layout.
  const int warp = static_cast<int>(warp_in_grid());
  const bool heads_first = problem.d_out.head_stride < problem.d_out.row_stride;
  const int head = heads_first ? warp % forward.heads : warp / scratch.slabs;
  const int slab = heads_first ? warp / forward.heads : warp % scratch.slabs;
  if (head >= forward.heads || slab >= scratch.slabs || !bounds_are_valid(arguments)) return;

  const int index = sequence_with_slab(forward, slab);
  const Sequence sequence = forward.sequences() > 0 ? forward.sequence(index) : Sequence{};
  const int row_in_slab = kernels::lane_index() / kRowLanes * kLaneRows;
  const int first_row =
      (slab - QueryScratch::first_slab(forward, index, sequence.first_query)) * kSlabRows + row_in_slab;
  const int lane = kernels::lane_index() % kRowLanes;
  const auto exists = [&](int row) { return row >= 0 && row < sequence.queries; };
  const auto sees_keys = [&](int row) {
    return exists(row) && !forward.mask.keys_seen_by(sequence, row).is_empty();
  };

  float deltas[kLaneRows] = {};
  for (int column = lane * kChunkColumns; column < forward.value_dim; column += kRowLanes * kChunkColumns) {
    uint4 outputs[kLaneRows] = {};
    uint4 gradients[kLaneRows] = {};
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) {
      if (!sees_keys(first_row + i)) continue;
      const RowIndex row = sequence.query_row(head, first_row + i);
      outputs[i] = __ldg(reinterpret_cast<const uint4*>(forward.out.row<T>(row) + column));
      gradients[i] = __ldg(reinterpret_cast<const uint4*>(problem.d_out.row<const T>(row) + column));
    }
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) deltas[i] += dot_of_chunks<T>(outputs[i], gradients[i]);
  }

  float delta = 0;
#pragma unroll
  for (int i = 0; i < kLaneRows; ++i) {
    const float sum = kernels::quad_sum(deltas[i] + __shfl_xor_sync(kernels::kWholeWarp, deltas[i], 4));
    if (lane == i) delta = sum;
  }
  if (kernels::lane_index() < 2) scratch.turns[2 * scratch.index(head, slab) + kernels::lane_index()] = 0;
  if (lane >= kLaneRows) return;

  const RowIndex row = sequence.query_row(head, first_row + lane);
  float log_sum_exp = -INFINITY;
  if (exists(first_row + lane)) {
    log_sum_exp = *forward.log_sum_exp.row<float>(row);
    if (problem.d_log_sum_exp.data != nullptr && log_sum_exp != -INFINITY)
      delta -= *problem.d_log_sum_exp.row<const float>(row);
    // No block of keys may come to write it.
    for (int column = 0; !sees_keys(first_row + lane) && column < forward.dim; ++column)
      problem.d_q.row<T>(row)[column * problem.d_q.column_stride] = T{};
  }
  SlabStatistics& statistics = scratch.statistics[scratch.index(head, slab)];
  const int position = SlabStatistics::position(row_in_slab + lane);
  statistics.log2_sum[position] = log_sum_exp == -INFINITY ? INFINITY : log_sum_exp * kLog2E;
  statistics.minus_delta[position] = -delta;
}

constexpr int kSinkThreads = kernels::kWarpThreads * kernels::kWarpThreads;

__global__ void __launch_bounds__(kSinkThreads)
    sink_gradient(const __grid_constant__ BackwardArguments arguments) {
  __shared__ float warp_sums[kernels::kWarpThreads];
  const QueryScratch& scratch = arguments.scratch;
  const int head = static_cast<int>(blockIdx.x);
  const int thread = static_cast<int>(threadIdx.x);
  const int slabs = bounds_are_valid(arguments) ? scratch.slabs : 0;
  // Rounded as the log-sum-exp was, so that the two cancel where the sink has all the weight.
  const float sink = __fmul_rn(arguments.problem.forward.transform.sinks[head], kLog2E);
  float sum = 0;
#pragma unroll 4
  for (int slab = thread / kSlabRows; slab < slabs; slab += kSinkThreads / kSlabRows) {
    const SlabStatistics& statistics = scratch.statistics[scratch.index(head, slab)];
    sum += exp2f(sink - statistics.log2_sum[thread % kSlabRows]) * statistics.minus_delta[thread % kSlabRows];
  }
  const auto add = [](float a, float b) { return a + b; };
  warp_sums[thread / kernels::kWarpThreads] = kernels::warp_reduce(sum, add);
  __syncthreads();
  sum = kernels::warp_reduce(warp_sums[kernels::lane_index()], add);
  if (thread == 0) arguments.problem.d_sinks[head] = bounds_are_valid(arguments) ? sum : NAN;
}

/// It adds the padding too, which no block wrote. A later kernel overwrites that.
template <class T>
__global__ void __launch_bounds__(kRowKernelThreads)
    add_splits(const __grid_constant__ BackwardArguments arguments) {
  const BackwardProblem& problem = arguments.problem;
  const Problem& forward = problem.forward;
  const std::int64_t matrix = warp_in_grid() / forward.keys;
  const RowIndex row{static_cast<int>(matrix / forward.kv_heads), static_cast<int>(matrix % forward.kv_heads),
                     static_cast<int>(warp_in_grid() % forward.keys)};
  if (row.batch >= forward.batch) return;

  // A row of dV follows its row of dK.
  for (int column = kernels::lane_index() * 4; column < forward.dim + forward.value_dim;
       column += kernels::kWarpThreads * 4) {
    float4 sum{};
#pragma unroll 4
    for (int split = 0; split < arguments.splits; ++split) {
      const float* part =
          arguments.partial_k.row<float>({split * forward.batch + row.batch, row.head, row.row});
      const float4 four = *reinterpret_cast<const float4*>(part + column);
      sum = {sum.x + four.x, sum.y + four.y, sum.z + four.z, sum.w + four.w};
    }
    T* to = column < forward.dim ? problem.d_k.row<T>(row) + column
                                 : problem.d_v.row<T>(row) + (column - forward.dim);
    struct alignas(8) Four {
      T values[4];
    };
    *reinterpret_cast<Four*>(to) = {
        {static_cast<T>(sum.x), static_cast<T>(sum.y), static_cast<T>(sum.z), static_cast<T>(sum.w)}};
  }
}

}  // namespace fullwarp::attn
