#include "attention/cuda/mma/kernels.cuh"

namespace fullwarp::attn {

template gpu::Kernel mma_kernel<DType::bf16>(std::size_t);

}  // namespace fullwarp::attn
