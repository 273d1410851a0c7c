#include "attention/cuda/hopper/kernels.cuh"

namespace fullwarp::attn {

template gpu::Kernel hopper_kernel<DType::bf16>(std::size_t);

}  // namespace fullwarp::attn
