#pragma once

// Each element type has a file of its own, so that they compile side by side.
#include "attention/cuda/instantiate.cuh"
#include "attention/cuda/mma/kernel.cuh"

namespace fullwarp::attn {

template <DType kDType>
gpu::Kernel mma_kernel(std::size_t tile_index) {
  return describe_entry<KernelFamily::mma>(
      tile_index, [](auto choice) { return mma::describe_kernel<ElementType<kDType>, decltype(choice)>(); });
}

}  // namespace fullwarp::attn
