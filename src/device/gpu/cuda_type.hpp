#pragma once

#include <library_types.h>

#include "fullwarp/core/error.hpp"
#include "fullwarp/tensor/dtype.hpp"

namespace fullwarp::gpu {

/// The element type as cuBLAS names it. Throws `Unsupported` for one that we do not multiply.
[[nodiscard]] inline cudaDataType cuda_type(DType dtype) {
  if (dtype == DType::fp32) return CUDA_R_32F;
  if (dtype == DType::fp16) return CUDA_R_16F;
  if (dtype == DType::bf16) return CUDA_R_16BF;
  if (dtype == DType::fp8_e4m3) return CUDA_R_8F_E4M3;
  if (dtype == DType::int8) return CUDA_R_8I;
  if (dtype == DType::int32) return CUDA_R_32I;
  throw Unsupported("a matrix product on a GPU takes fp32, fp16, bf16, fp8 or int8");
}

}  // namespace fullwarp::gpu
