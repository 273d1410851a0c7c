#pragma once

#include "attention/cuda/backward/arguments.hpp"
#include "attention/cuda/kernels.hpp"

// What the .cu files export for the backward pass. Each kernel's first parameter is `BackwardArguments`.
namespace fullwarp::attn {

struct BackwardMaps {
  TensorMaps inputs;
  gpu::TensorMap d_out;
};

/// Fills the scratch; a warp for each slab of each head.
[[nodiscard]] gpu::Kernel prepare_backward_kernel(DType dtype);

/// A block a head.
[[nodiscard]] gpu::Kernel sink_gradient_kernel();

/// Adds the partial dK and dV; a warp for each key of each head.
[[nodiscard]] gpu::Kernel add_splits_kernel(DType dtype);

/// (BackwardMaps); persistent, a block for each multiprocessor.
[[nodiscard]] gpu::Kernel hopper_backward_kernel(std::size_t shape_index, DType dtype);
[[nodiscard]] gpu::Kernel hopper_query_gradient_kernel(std::size_t shape_index, DType dtype);

/// A block for each unit that the work list may have.
[[nodiscard]] gpu::Kernel mma_backward_kernel(std::size_t shape_index, DType dtype);

}  // namespace fullwarp::attn
