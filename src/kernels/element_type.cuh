#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "fullwarp/tensor/dtype.hpp"

namespace fullwarp::kernels {

/// Calls `use` with a value of the type that stands for `dtype`, which must be fp16, bf16 or fp32.
template <class Use>
auto with_element_type(DType dtype, Use use) {
  if (dtype == DType::fp16) return use(__half{});
  if (dtype == DType::bf16) return use(__nv_bfloat16{});
  return use(float{});
}

}  // namespace fullwarp::kernels
