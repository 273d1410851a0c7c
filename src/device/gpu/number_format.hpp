#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/names.hpp"

namespace fullwarp::gpu {

/// What a matrix product can be computed in. tf32 is stored as fp32, and fp8 is E4M3.
enum class Format : std::uint8_t { fp32, tf32, fp16, bf16, int8, fp8 };

inline constexpr auto kFormats = std::to_array<Named<Format>>({{"fp32", Format::fp32},
                                                               {"tf32", Format::tf32},
                                                               {"fp16", Format::fp16},
                                                               {"bf16", Format::bf16},
                                                               {"int8", Format::int8},
                                                               {"fp8", Format::fp8}});

[[nodiscard]] constexpr std::size_t operand_bytes(Format format) {
  if (format == Format::int8 || format == Format::fp8) return 1;
  return format == Format::fp16 || format == Format::bf16 ? 2 : 4;
}

/// int8 sums into int32, and fp8 into bf16.
[[nodiscard]] constexpr std::size_t result_bytes(Format format) {
  if (format == Format::fp8) return 2;
  return format == Format::int8 ? 4 : operand_bytes(format);
}

}  // namespace fullwarp::gpu
