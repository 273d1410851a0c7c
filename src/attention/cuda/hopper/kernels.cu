// Compiled once for each FULLWARP_DTYPE, so that the two builds can run side by side.
#include "attention/cuda/hopper/kernel.cuh"
#include "attention/cuda/instantiate.cuh"

namespace fullwarp::attn {

template <DType kDType>
gpu::Kernel hopper_kernel(std::size_t tile_index) {
  return describe_entry<KernelFamily::hopper>(tile_index, [](auto choice) {
    return hopper::describe_kernel<ElementType<kDType>, decltype(choice)>();
  });
}

template gpu::Kernel hopper_kernel<DType::FULLWARP_DTYPE>(std::size_t);

}  // namespace fullwarp::attn
