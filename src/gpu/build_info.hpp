#pragma once

namespace fullwarp::gpu {

/// Without CUDA, only NVML and `inventory()` exist here: guard every other call with `if constexpr`.
inline constexpr bool kBuiltWithCuda = FULLWARP_WITH_CUDA;

}  // namespace fullwarp::gpu
