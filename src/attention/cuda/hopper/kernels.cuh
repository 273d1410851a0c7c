#pragma once

// Each element type has a file of its own, so that they compile side by side.
#include "attention/cuda/hopper/kernel.cuh"
#include "attention/cuda/instantiate.cuh"

namespace fullwarp::attn {

template <DType kDType>
gpu::Kernel hopper_kernel(std::size_t tile_index) {
  return describe_entry<KernelFamily::hopper>(tile_index, [](auto choice) {
    return hopper::describe_kernel<ElementType<kDType>, decltype(choice)>();
  });
}

}  // namespace fullwarp::attn
