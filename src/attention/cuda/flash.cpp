#include "attention/cuda/backends.hpp"
#include "attention/cuda/kernels.hpp"
#include "attention/slice.hpp"
#include "base/allocation.hpp"
#include "base/arithmetic.hpp"
#include "device/gpu/device.hpp"
#include "tensor/dtype.hpp"

namespace fullwarp::attn {
namespace {

gpu::TensorMap map_of(const InputOperand& tensor, DType dtype, const Problem& problem, int heads, int rows,
                      int box_rows) {
  // The width of a panel of a `WeightSumdTile`.
  constexpr int kBoxBytes = 128;
  const auto size = [](int count) { return static_cast<std::uint64_t>(count); };
  const auto bytes = [&](std::int64_t stride) { return static_cast<std::uint64_t>(stride * size_of(dtype)); };
  return gpu::make_tensor_map(
      {.data = tensor.data,
       .sizes = {size(problem.dim), size(rows), size(heads), size(problem.batch)},
       .stride_bytes = {bytes(tensor.row_stride), bytes(tensor.head_stride), bytes(tensor.batch_stride)},
       .box_columns = static_cast<std::uint32_t>(kBoxBytes / size_of(dtype)),
       .box_rows = static_cast<std::uint32_t>(box_rows)});
}

TensorMaps tensor_maps(const Problem& problem, const TileShape& tile) {
  constexpr int kWarpgroupRows = 64;
  const auto map_of_source = [&](const KeyValueSource& source) {
    return map_of(source.tensor, source.dtype, problem, problem.kv_heads, problem.keys, tile.keys);
  };
  return {.q = map_of(problem.q, problem.dtype, problem, problem.heads, problem.queries, kWarpgroupRows),
          .k = map_of_source(problem.key_source()),
          .v = map_of_source(problem.value_source())};
}

}  // namespace

void launch_flash(const Problem& problem, const FlashPlan& plan, Stream stream, Allocator& allocator) {
  KernelArguments arguments{.problem = problem, .schedule = plan.schedule};
  ScoreTransform& transform = arguments.problem.transform;
  // So small a scale makes every weight 1.
  if (transform.magnitude < kernels::SoftmaxScale::kSmallest) transform = ScoreTransform::scaled_by(0);
  arguments.scale = kernels::SoftmaxScale::of(transform.magnitude);

  const int splits = plan.schedule.splits.value();
  const std::int64_t rows = std::int64_t{problem.batch} * problem.heads * problem.queries;
  Allocation partials;
  if (splits > 1) {
    // All the partial outputs, and then a `WeightSum`, which is two floats, for each.
    partials = Allocation(allocator, checked_bytes({rows, splits, problem.dim + 2, sizeof(float)}), stream);
    arguments.partials = {partials.data<float>(),
                          partials.data<Partials::WeightSum>() + rows * splits * problem.dim / 2};
  }

  if (plan.tile().family == KernelFamily::hopper) {
    gpu::launch(hopper_kernel(plan.tile_index, problem.dtype), plan.schedule.workers, stream, arguments,
                tensor_maps(problem, plan.tile()));
  } else {
    gpu::launch(mma_kernel(plan.tile_index, problem.dtype), plan.schedule.workers, stream, arguments);
  }
  if (splits > 1)
    gpu::launch(merge_kernel(problem.dtype), rows, stream, problem, arguments.partials, splits,
                arguments.scale.log2);
}

void write_empty_rows_on_gpu(const Problem& problem, Stream stream) {
  const std::int64_t rows = std::int64_t{problem.batch} * problem.heads * problem.queries;
  gpu::launch(merge_kernel(problem.out_dtype), rows, stream, problem, Partials{}, 0, 1.0F);
}

void backward_on_gpu(const BackwardProblem&, KernelFamily, Stream, Allocator&) {
  throw Unsupported("NOT WRITTEN YET");
}

void flash_on_gpu(const Problem& asked, KernelFamily family, Stream stream, Allocator& allocator) {
  if (asked.keys == 0) return write_empty_rows_on_gpu(asked, stream);
  // Keys that no query sees may be uninitialised, and a weight of zero would not cancel a NaN there.
  const Problem problem = slice_keys(asked, asked.visible_keys());
  const gpu::Properties& device = gpu::properties(problem.device.index);
  const DeviceLimits limits{device.multiprocessors, device.l2_bytes};
  launch_flash(problem, make_plan(problem, choose_tile(problem, family, limits), limits), stream, allocator);
}

}  // namespace fullwarp::attn
