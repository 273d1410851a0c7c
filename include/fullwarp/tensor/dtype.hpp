#pragma once

#include <cstdint>

namespace fullwarp {

enum class DType : std::uint8_t { fp16, bf16, fp32 };

}  // namespace fullwarp
