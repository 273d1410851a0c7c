#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "fullwarp/tensor/dtype.hpp"

namespace fullwarp::attn {

template <DType kDType>
using ElementType = std::conditional_t<kDType == DType::fp32, float,
                                       std::conditional_t<kDType == DType::fp16, __half, __nv_bfloat16>>;

/// Calls `use` with a value of the type that stands for `dtype`.
template <class Use>
auto with_element_type(DType dtype, Use use) {
  if (dtype == DType::fp16) return use(__half{});
  if (dtype == DType::bf16) return use(__nv_bfloat16{});
  return use(float{});
}

}  // namespace fullwarp::attn
