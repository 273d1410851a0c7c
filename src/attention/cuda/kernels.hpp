#pragma once

#include <cstddef>

#include "attention/cuda/kernel_arguments.hpp"
#include "attention/cuda/padding.hpp"
#include "device/gpu/launch.hpp"
#include "device/gpu/tensor_map.hpp"

// What the .cu files export. Each comment gives the kernel's parameters.
namespace fullwarp::attn {

struct TensorMaps {
  gpu::TensorMap q, k, v;
};

/// (KernelArguments, TensorMaps), for that entry of the tile table.
[[nodiscard]] gpu::Kernel hopper_kernel(std::size_t tile_index, DType dtype);

/// (KernelArguments)
[[nodiscard]] gpu::Kernel mma_kernel(std::size_t tile_index, DType dtype);

/// (Problem, Partials, int splits, float scale_log2); a block a row. With no splits it writes the rows that
/// see no key.
[[nodiscard]] gpu::Kernel merge_kernel(DType dtype);

/// (Problem, WorkList); one block.
[[nodiscard]] gpu::Kernel list_sequences_kernel();

/// (Problem, Padding); any count of blocks.
[[nodiscard]] gpu::Kernel fill_padding_kernel();

struct PackedShape {
  int batch = 0;
  int heads = 0;
  int rows = 0;
  int columns = 0;
};

/// (InputOperand, float* packed, PackedShape)
[[nodiscard]] gpu::Kernel widen_kernel(DType dtype);

/// (const float* packed, OutputOperand, PackedShape)
[[nodiscard]] gpu::Kernel narrow_kernel(DType dtype);

/// (Problem, float* scores); a warp a row. It masks, and normalises in place.
[[nodiscard]] gpu::Kernel softmax_kernel(bool is_capped);

}  // namespace fullwarp::attn
