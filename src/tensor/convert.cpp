#include "tensor/convert.hpp"

#include "device/cpu/half.hpp"
#include "device/cpu/targets.hpp"
#include "tensor/dtype.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tensor/convert.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace fullwarp::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Highway's portable fp16 code truncates and mishandles infinities, so only hardware conversions are used.
constexpr bool kHasFp16Instructions =
    HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128 && (HWY_ARCH_X86 == 0 || HWY_TARGET <= HWY_AVX2);
constexpr hn::ScalableTag<float> kFloats;
constexpr hn::Rebind<hwy::float16_t, hn::ScalableTag<float>> kHalves;
constexpr auto kLanes = static_cast<std::int64_t>(hn::MaxLanes(kFloats));

/// The first branch is the one that the compiler vectorises.
template <auto kConvert, class From, class To>
HWY_INLINE void convert_row(const From* from, std::int64_t from_stride, To* to, std::int64_t to_stride,
                            std::int64_t first, std::int64_t end) {
  if (from_stride == 1 && to_stride == 1) {
    for (std::int64_t i = first; i < end; ++i) to[i] = kConvert(from[i]);
  } else {
    for (std::int64_t i = first; i < end; ++i) to[i * to_stride] = kConvert(from[i * from_stride]);
  }
}

constexpr float unchanged(float value) { return value; }

std::int64_t vector_fp16_columns(const MatrixLayout& layout) {
  return kHasFp16Instructions && layout.column_stride == 1 ? layout.columns / kLanes * kLanes : 0;
}

void widen_matrix(const void* from, const MatrixLayout& layout, float* to) {
  const auto [dtype, rows, columns, row_stride, stride] = layout;
  const std::int64_t vector_columns = vector_fp16_columns(layout);
  for (std::int64_t row = 0; row < rows; ++row, to += columns) {
    if (dtype == DType::fp32) {
      convert_row<unchanged>(static_cast<const float*>(from) + row * row_stride, stride, to, 1, 0, columns);
      continue;
    }
    const std::uint16_t* bits = static_cast<const std::uint16_t*>(from) + row * row_stride;
    if (dtype == DType::bf16) {
      convert_row<from_bf16>(bits, stride, to, 1, 0, columns);
      continue;
    }
    for (std::int64_t i = 0; i < vector_columns; i += kLanes) {
      const auto halves = hn::LoadU(kHalves, reinterpret_cast<const hwy::float16_t*>(bits + i));
      hn::StoreU(hn::PromoteTo(kFloats, halves), kFloats, to + i);
    }
    convert_row<from_fp16>(bits, stride, to, 1, vector_columns, columns);
  }
}

void narrow_matrix(const float* from, void* to, const MatrixLayout& layout) {
  const auto [dtype, rows, columns, row_stride, stride] = layout;
  const std::int64_t vector_columns = vector_fp16_columns(layout);
  for (std::int64_t row = 0; row < rows; ++row, from += columns) {
    if (dtype == DType::fp32) {
      convert_row<unchanged>(from, 1, static_cast<float*>(to) + row * row_stride, stride, 0, columns);
      continue;
    }
    std::uint16_t* bits = static_cast<std::uint16_t*>(to) + row * row_stride;
    if (dtype == DType::bf16) {
      convert_row<to_bf16>(from, 1, bits, stride, 0, columns);
      continue;
    }
    for (std::int64_t i = 0; i < vector_columns; i += kLanes) {
      hn::StoreU(hn::DemoteTo(kHalves, hn::LoadU(kFloats, from + i)), kHalves,
                 reinterpret_cast<hwy::float16_t*>(bits + i));
    }
    convert_row<to_fp16>(from, 1, bits, stride, vector_columns, columns);
  }
}

}  // namespace
}  // namespace fullwarp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fullwarp::cpu {

void widen(const void* from, const MatrixLayout& layout, float* to, Isa isa) {
  require_compute_type(layout.dtype, "the matrix");
  FULLWARP_FOR_ISA(isa, widen_matrix)(from, layout, to);
}

void narrow(const float* from, void* to, const MatrixLayout& layout, Isa isa) {
  require_compute_type(layout.dtype, "the matrix");
  FULLWARP_FOR_ISA(isa, narrow_matrix)(from, to, layout);
}

}  // namespace fullwarp::cpu
#endif
