#pragma once

#include <cstdint>

namespace fullwarp::verify {

inline constexpr std::int64_t kCpuProductRows = 48;
inline constexpr std::int64_t kCpuProductSide = 64;
/// Room for any of the three matrices.
inline constexpr std::int64_t kCpuProductFloats = kCpuProductSide * kCpuProductSide;
inline constexpr double kCpuProductFlops = 2.0 * kCpuProductRows * kCpuProductSide * kCpuProductSide;

/// One 48 x 64 x 64 product by the vector kernel that attention uses. It fits in cache, so it shows what
/// the FMA units deliver.
void multiply_in_cache(const float* left, const float* right, float* result);

}  // namespace fullwarp::verify
