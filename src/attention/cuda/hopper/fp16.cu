#include "attention/cuda/hopper/kernels.cuh"

namespace fullwarp::attn {

template gpu::Kernel hopper_kernel<DType::fp16>(std::size_t);

}  // namespace fullwarp::attn
