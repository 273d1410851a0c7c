#include "verify/probes/cpu_product.hpp"

#include "device/cpu/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "verify/probes/cpu_product.cpp"
#include <hwy/foreach_target.h>

#include "device/cpu/vector_ops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fullwarp::verify::HWY_NAMESPACE {
namespace {

namespace ops = cpu::HWY_NAMESPACE;

/// `right` and `result` are laid out as panels of one product's width.
void multiply_panels(const float* left, const float* right, float* result) {
  constexpr ops::Index kWidth = ops::kWideVectors * ops::kLanes;
  for (ops::Index panel = 0; panel < kCpuProductSide; panel += kWidth) {
    float* to = result + panel * kCpuProductRows;
    ops::multiply<ops::kWideVectors>(
        {left, kCpuProductSide, 1}, kCpuProductRows, kCpuProductSide, right + panel * kCpuProductSide,
        [to](ops::Index row, ops::Index column, ops::Vector sum)
            HWY_ATTR { ops::hn::Store(sum, ops::kFloats, to + row * kWidth + column); });
  }
}

}  // namespace
}  // namespace fullwarp::verify::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fullwarp::verify {

void multiply_in_cache(const float* left, const float* right, float* result) {
  const cpu::Isa isa = cpu::chosen_isa();
  FULLWARP_FOR_ISA(isa, multiply_panels)(left, right, result);
}

}  // namespace fullwarp::verify
#endif
