#include "attention/cuda/mma/kernels.cuh"

namespace fullwarp::attn {

template gpu::Kernel mma_kernel<DType::fp16>(std::size_t);

}  // namespace fullwarp::attn
