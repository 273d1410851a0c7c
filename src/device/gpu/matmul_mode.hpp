#pragma once

#include <array>
#include <cstdint>

#include "base/names.hpp"
#include "fullwarp/tensor/dtype.hpp"

namespace fullwarp::gpu {

/// A way to multiply matrices. It is not an element type: tf32 multiplies fp32 operands at a lower precision.
enum class MatmulMode : std::uint8_t { fp32, tf32, fp16, bf16, int8, fp8 };

inline constexpr auto kMatmulModes = std::to_array<Named<MatmulMode>>({{"fp32", MatmulMode::fp32},
                                                                       {"tf32", MatmulMode::tf32},
                                                                       {"fp16", MatmulMode::fp16},
                                                                       {"bf16", MatmulMode::bf16},
                                                                       {"int8", MatmulMode::int8},
                                                                       {"fp8", MatmulMode::fp8}});

[[nodiscard]] constexpr DType operand_type(MatmulMode mode) {
  switch (mode) {
    case MatmulMode::fp16: return DType::fp16;
    case MatmulMode::bf16: return DType::bf16;
    case MatmulMode::int8: return DType::int8;
    case MatmulMode::fp8: return DType::fp8_e4m3;
    default: return DType::fp32;
  }
}

[[nodiscard]] constexpr DType result_type(MatmulMode mode) {
  if (mode == MatmulMode::int8) return DType::int32;
  return mode == MatmulMode::fp8 ? DType::bf16 : operand_type(mode);
}

}  // namespace fullwarp::gpu
