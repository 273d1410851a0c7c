#include "attention/cuda/backends.hpp"
#include "attention/cuda/kernels.hpp"
#include "attention/cuda/sequences.hpp"
#include "attention/cuda/tensor_maps.hpp"
#include "attention/slice.hpp"
#include "base/allocation.hpp"
#include "base/arithmetic.hpp"
#include "device/gpu/device.hpp"
#include "device/gpu/memory.hpp"

namespace fullwarp::attn {

void launch_flash(const Problem& problem, const FlashPlan& plan, Stream stream, Allocator& allocator) {
  KernelArguments arguments{.schedule = plan.schedule, .problem = problem, .work = plan.work};
  ScoreTransform& transform = arguments.problem.transform;
  // So small a scale makes every weight 1.
  if (transform.magnitude < kernels::SoftmaxScale::kSmallest)
    transform = {.factor = 0, .sinks = transform.sinks};
  arguments.scale = kernels::SoftmaxScale::of(transform.magnitude);

  const int splits = plan.schedule.splits.value();
  const std::int64_t rows = std::int64_t{problem.batch} * problem.heads * problem.queries;
  Allocation partials;
  if (splits > 1) {
    // All the partial outputs, and then a `WeightSum`, which is two floats, for each.
    partials =
        Allocation(allocator, checked_bytes({rows, splits, problem.value_dim + 2, sizeof(float)}), stream);
    arguments.partials = {partials.data<float>(),
                          partials.data<Partials::WeightSum>() + rows * splits * problem.value_dim / 2};
  }

  const Allocation work =
      plan.uses_work_list ? place_work_list(problem, arguments.work, stream, allocator) : Allocation();
  // Otherwise the kernel that lists the sequences does it.
  if (plan.uses_work_list && problem.bounds.is_dense())
    gpu::fill_async(arguments.work.totals, 0, sizeof(WorkList::Totals), stream);

  if (plan.tile().family == KernelFamily::hopper) {
    constexpr int kWarpgroupRows = 64;
    gpu::launch(hopper_kernel(plan.tile_index, problem.dtype), plan.schedule.workers, stream, arguments,
                tensor_maps(problem, kWarpgroupRows, plan.tile().keys));
  } else {
    gpu::launch(mma_kernel(plan.tile_index, problem.dtype), plan.schedule.workers, stream, arguments);
  }
  if (splits > 1)
    gpu::launch(merge_kernel(problem.dtype), rows, stream, problem, arguments.partials, splits,
                arguments.scale.log2);
  write_output_padding(problem, stream);
}

void write_empty_rows_on_gpu(const Problem& problem, Stream stream) {
  const std::int64_t rows = std::int64_t{problem.batch} * problem.heads * problem.queries;
  gpu::launch(merge_kernel(problem.out_dtype), rows, stream, problem, Partials{}, 0, 1.0F);
  write_output_padding(problem, stream);
}

void flash_on_gpu(const Problem& asked, KernelFamily family, Stream stream, Allocator& allocator) {
  // Keys that no query sees may be uninitialised, and a weight of zero would not cancel a NaN there.
  const Problem problem = slice_keys(asked, asked.visible_keys());
  if (problem.keys == 0) {
    write_empty_rows_on_gpu(problem, stream);
    return;
  }
  const DeviceLimits limits = limits_of(gpu::properties(problem.device.index));
  launch_flash(problem, make_plan(problem, choose_tile(problem, family, limits), limits), stream, allocator);
}

}  // namespace fullwarp::attn
