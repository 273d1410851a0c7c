// Compiled once for each FULLWARP_DTYPE, so that the two builds can run side by side.
#include "attention/cuda/instantiate.cuh"
#include "attention/cuda/mma/kernel.cuh"

namespace fullwarp::attn {

template <DType kDType>
gpu::Kernel mma_kernel(std::size_t tile_index) {
  return describe_entry<KernelFamily::mma>(
      tile_index, [](auto choice) { return mma::describe_kernel<ElementType<kDType>, decltype(choice)>(); });
}

template gpu::Kernel mma_kernel<DType::FULLWARP_DTYPE>(std::size_t);

}  // namespace fullwarp::attn
