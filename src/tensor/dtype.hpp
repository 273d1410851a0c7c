#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "fullwarp/tensor/dtype.hpp"

namespace fullwarp {

[[nodiscard]] constexpr std::int64_t size_of(DType dtype) { return dtype == DType::fp32 ? 4 : 2; }

/// The largest relative error of one rounding.
[[nodiscard]] constexpr double unit_roundoff(DType dtype) {
  if (dtype == DType::fp32) return 0x1p-24;
  return dtype == DType::fp16 ? 0x1p-11 : 0x1p-8;
}

[[nodiscard]] std::string name_of(DType dtype);

/// Also reads PyTorch's and safetensors' names.
[[nodiscard]] DType parse_dtype(std::string_view text);

}  // namespace fullwarp
