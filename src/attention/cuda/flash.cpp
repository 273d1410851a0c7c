#include "attention/cuda/backends.hpp"
#include "attention/cuda/kernels.hpp"
#include "base/allocation.hpp"
#include "base/arithmetic.hpp"
#include "device/gpu/device.hpp"

namespace fullwarp::attn {
namespace {

gpu::TensorMap map_of(const Input& tensor, const Problem& problem, int heads, int rows, int box_rows) {
  const auto size = [](int count) { return static_cast<std::uint64_t>(count); };
  const auto bytes = [](std::int64_t stride) { return static_cast<std::uint64_t>(stride) * 2; };
  return gpu::make_tensor_map(
      {.data = tensor.data,
       .sizes = {size(problem.dim), size(rows), size(heads), size(problem.batch)},
       .stride_bytes = {bytes(tensor.row_stride), bytes(tensor.head_stride), bytes(tensor.batch_stride)},
       .box_columns = 64,
       .box_rows = static_cast<std::uint32_t>(box_rows)});
}

TensorMaps tensor_maps(const Problem& problem, const TileShape& tile) {
  constexpr int kWarpgroupRows = 64;
  return {.q = map_of(problem.q, problem, problem.heads, problem.queries, kWarpgroupRows),
          .k = map_of(problem.k, problem, problem.kv_heads, problem.keys, tile.keys),
          .v = map_of(problem.v, problem, problem.kv_heads, problem.keys, tile.keys)};
}

}  // namespace

gpu::Kernel flash_kernel(std::size_t tile_index, DType dtype) {
  const bool fp16 = dtype == DType::fp16;
  if (kTileTable.at(tile_index).family == KernelFamily::hopper) {
    return fp16 ? hopper_kernel<DType::fp16>(tile_index) : hopper_kernel<DType::bf16>(tile_index);
  }
  return fp16 ? mma_kernel<DType::fp16>(tile_index) : mma_kernel<DType::bf16>(tile_index);
}

void launch_flash(const Problem& problem, const Plan& plan, const gpu::Kernel& kernel, Stream stream,
                  Allocator& allocator) {
  KernelArguments arguments{problem, plan.schedule, score_scale(problem.scale), {}};
  const int splits = plan.schedule.splits.value();
  const std::int64_t rows = std::int64_t{problem.batch} * problem.heads * problem.queries;
  Allocation partials;
  if (splits > 1) {
    // All the partial outputs, and then a `Share`, which is two floats, for each.
    partials = Allocation(allocator, checked_bytes({rows, splits, problem.dim + 2, sizeof(float)}), stream);
    arguments.partials = {partials.data<float>(),
                          partials.data<Partials::Share>() + rows * splits * problem.dim / 2};
  }

  if (plan.tile.family == KernelFamily::hopper) {
    gpu::launch(kernel, plan.schedule.workers, stream, arguments, tensor_maps(problem, plan.tile));
  } else {
    gpu::launch(kernel, plan.schedule.workers, stream, arguments);
  }
  if (splits > 1)
    gpu::launch(merge_kernel(problem.dtype), rows, stream, problem, arguments.partials, splits,
                arguments.scale.log2);
}

void attend_to_nothing_on_gpu(const Problem& problem, Stream stream) {
  const std::int64_t rows = std::int64_t{problem.batch} * problem.heads * problem.queries;
  gpu::launch(merge_kernel(problem.out_dtype), rows, stream, problem, Partials{}, 0, 1.0F);
}

void flash_on_gpu(const Problem& asked, KernelFamily family, Stream stream, Allocator& allocator) {
  // Keys that no query sees may be uninitialised, and a weight of zero would not cancel a NaN there.
  Problem problem = asked;
  problem.keys = asked.visible_keys(asked.queries - 1);
  const gpu::Properties& device = gpu::properties(problem.device.index);
  const DeviceLimits limits{device.multiprocessors, device.l2_bytes};
  const std::size_t tile_index = choose_tile(problem, family, limits);
  launch_flash(problem, make_plan(problem, kTileTable.at(tile_index), limits),
               flash_kernel(tile_index, problem.dtype), stream, allocator);
}

}  // namespace fullwarp::attn
