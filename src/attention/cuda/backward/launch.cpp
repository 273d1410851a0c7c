#include <algorithm>

#include "attention/cuda/backends.hpp"
#include "attention/cuda/backward/kernels.hpp"
#include "attention/cuda/sequences.hpp"
#include "attention/cuda/tensor_maps.hpp"
#include "base/arithmetic.hpp"

namespace fullwarp::attn {
namespace {

void launch_warps(const gpu::Kernel& kernel, std::int64_t warps, Stream stream,
                  const BackwardArguments& arguments) {
  constexpr int kWarpThreads = 32;
  gpu::launch(kernel, ceil_div<std::int64_t>(warps, kernel.threads / kWarpThreads), stream, arguments);
}

/// The sums come first, since they need the widest alignment.
Allocation place_scratch(BackwardArguments& arguments, const BackwardShape& shape, Stream stream,
                         Allocator& allocator) {
  const Problem& forward = arguments.problem.forward;
  QueryScratch& scratch = arguments.scratch;
  const std::int64_t slabs = std::int64_t{forward.heads} * scratch.slabs;
  const bool has_sums = shape.sums_queries && forward.keys > shape.keys;
  const std::size_t sum_bytes = checked_bytes({has_sums ? slabs : 0, kSlabRows, shape.dim, sizeof(float)});
  const std::size_t statistics_bytes =
      checked_bytes({slabs + shape.queries / kSlabRows, sizeof(SlabStatistics)});
  Allocation memory(allocator, sum_bytes + statistics_bytes + checked_bytes({slabs, 2, sizeof(int)}), stream);
  scratch.sums = memory.data<float>();
  scratch.statistics = reinterpret_cast<SlabStatistics*>(memory.data<std::byte>() + sum_bytes);
  scratch.turns = reinterpret_cast<int*>(memory.data<std::byte>() + sum_bytes + statistics_bytes);
  return memory;
}

Allocation place_partials(BackwardArguments& arguments, Stream stream, Allocator& allocator) {
  if (arguments.splits == 1) return {};
  const Problem& forward = arguments.problem.forward;
  const std::int64_t row_stride = forward.dim + forward.value_dim;
  const std::int64_t head_stride = forward.keys * row_stride;
  Allocation memory(
      allocator,
      checked_bytes({arguments.splits, forward.batch, forward.kv_heads, head_stride, sizeof(float)}), stream);
  arguments.partial_k =
      arguments.partial_v = {memory.data(), forward.kv_heads * head_stride, head_stride, row_stride, 1};
  arguments.partial_v.data = memory.data<float>() + forward.dim;
  return memory;
}

void launch_products(const BackwardArguments& arguments, const BackwardPlan& plan, Stream stream) {
  const Problem& forward = arguments.problem.forward;
  const BackwardShape& shape = plan.shape();
  if (shape.family == KernelFamily::mma) {
    gpu::launch(mma_backward_kernel(plan.shape_index, forward.dtype), most_units(forward, arguments.work),
                stream, arguments);
    return;
  }
  const BackwardMaps maps{tensor_maps(forward, shape.queries, shape.keys),
                          map_of(forward, arguments.problem.d_out, false, forward.value_dim, shape.queries)};
  const auto launch = [&](const gpu::Kernel& kernel, const WorkList& work) {
    gpu::launch(kernel, std::min(most_units(forward, work), plan.limits.multiprocessors), stream, arguments,
                maps);
  };
  launch(hopper_backward_kernel(plan.shape_index, forward.dtype), arguments.work);
  if (!shape.sums_queries)
    launch(hopper_query_gradient_kernel(plan.shape_index, forward.dtype), arguments.query_work);
}

}  // namespace

void launch_backward(const BackwardProblem& problem, const BackwardPlan& plan, Stream stream,
                     Allocator& allocator) {
  const Problem& forward = problem.forward;
  BackwardArguments arguments = arguments_for(problem, plan);
  const bool has_queries = forward.batch > 0 && forward.heads > 0 && forward.queries > 0;
  const bool has_scores = has_queries && forward.keys > 0;
  if (!has_queries) arguments.scratch.slabs = 0;

  const Allocation scratch = place_scratch(arguments, plan.shape(), stream, allocator);
  const Allocation partials = place_partials(arguments, stream, allocator);
  const Allocation work = place_work_list(forward, arguments.work, stream, allocator);
  const Allocation query_work = plan.shape().sums_queries
                                    ? Allocation()
                                    : place_work_list(forward, arguments.query_work, stream, allocator);

  if (has_queries) {
    launch_warps(prepare_backward_kernel(forward.dtype),
                 std::int64_t{forward.heads} * arguments.scratch.slabs, stream, arguments);
  }
  if (problem.d_sinks != nullptr && forward.heads > 0)
    gpu::launch(sink_gradient_kernel(), forward.heads, stream, arguments);
  if (has_scores) launch_products(arguments, plan, stream);
  if (has_scores && plan.splits > 1) {
    launch_warps(add_splits_kernel(forward.dtype),
                 std::int64_t{forward.batch} * forward.kv_heads * forward.keys, stream, arguments);
  }
  write_padding(
      forward,
      {{.tensor = problem.d_q, .dtype = forward.dtype, .columns = forward.dim},
       {.tensor = problem.d_k, .dtype = forward.dtype, .columns = forward.dim, .of_keys = true},
       {.tensor = problem.d_v, .dtype = forward.dtype, .columns = forward.value_dim, .of_keys = true}},
      stream, !has_scores);
}

void backward_on_gpu(const BackwardProblem& problem, KernelFamily family, Stream stream,
                     Allocator& allocator) {
  const DeviceLimits limits = limits_of(gpu::properties(problem.forward.device.index));
  launch_backward(problem, make_backward_plan(problem.forward, family, limits), stream, allocator);
}

}  // namespace fullwarp::attn
