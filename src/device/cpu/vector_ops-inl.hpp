// Highway includes this once for each target, hence the toggling guard.
#if defined(FULLWARP_CPU_VECTOR_OPS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FULLWARP_CPU_VECTOR_OPS_INL
#undef FULLWARP_CPU_VECTOR_OPS_INL
#else
#define FULLWARP_CPU_VECTOR_OPS_INL
#endif

#include <hwy/highway.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <numbers>

HWY_BEFORE_NAMESPACE();
namespace fullwarp::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Index = std::ptrdiff_t;
using Vector = hn::Vec<hn::ScalableTag<float>>;
inline constexpr hn::ScalableTag<float> kFloats;
inline constexpr auto kLanes = static_cast<Index>(hn::MaxLanes(kFloats));

/// The widest product whose sums stay in registers: 6 x 4 of 32, or 6 x 2 of 16.
inline constexpr Index kWideVectors = HWY_ARCH_X86 != 0 && HWY_TARGET > HWY_AVX3 ? 2 : 4;

/// A matrix whose elements are broadcast one by one, so any strides do and nothing is packed.
struct Scalars {
  const float* data;
  Index row_stride;
  Index depth_stride;
};

template <Index kRows, Index kVectors, class Finish>
HWY_INLINE void multiply_rows(Scalars left, Index first_row, Index depth, const float* HWY_RESTRICT right,
                              Finish& finish) {
  std::array<std::array<Vector, kVectors>, kRows> sums;
#pragma GCC unroll 32
  for (Index i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = hn::Zero(kFloats);

  const float* scalars = left.data + first_row * left.row_stride;
#pragma GCC unroll 2
  for (Index step = 0; step < depth; ++step, scalars += left.depth_stride, right += kVectors * kLanes) {
    std::array<Vector, kVectors> vectors;
#pragma GCC unroll 4
    for (Index v = 0; v < kVectors; ++v) vectors[v] = hn::Load(kFloats, right + v * kLanes);
#pragma GCC unroll 8
    for (Index row = 0; row < kRows; ++row) {
      const Vector scalar = hn::Set(kFloats, scalars[row * left.row_stride]);
#pragma GCC unroll 4
      for (Index v = 0; v < kVectors; ++v) sums[row][v] = hn::MulAdd(scalar, vectors[v], sums[row][v]);
    }
  }

#pragma GCC unroll 32
  for (Index i = 0; i < kRows * kVectors; ++i) {
    finish(first_row + i / kVectors, (i % kVectors) * kLanes, sums[i / kVectors][i % kVectors]);
  }
}

/// The product of `left` (rows x depth) and `right` (depth x kVectors vectors, packed and aligned).
/// Each vector of the result goes to `finish(row, column, sum)`.
template <Index kVectors, class Finish>
HWY_INLINE void multiply(Scalars left, Index rows, Index depth, const float* right, Finish finish) {
  // Eight independent sums cover the latency of two FMA units.
  constexpr Index kRows = kVectors == 1 ? 8 : 6;
  Index row = 0;
  for (; row + kRows <= rows; row += kRows) multiply_rows<kRows, kVectors>(left, row, depth, right, finish);
  for (; row + 4 <= rows; row += 4) multiply_rows<4, kVectors>(left, row, depth, right, finish);
  for (; row + 2 <= rows; row += 2) multiply_rows<2, kVectors>(left, row, depth, right, finish);
  if (row < rows) multiply_rows<1, kVectors>(left, row, depth, right, finish);
}

/// 2^x for x <= 0, to about one rounding. Below -64 it gives 0, which keeps slow subnormals out of products.
HWY_INLINE Vector exp2_of_nonpositive(Vector x) {
  // Adding 1.5 * 2^23 rounds to an integer in the low bits; 127 is the exponent's bias.
  const Vector magic = hn::Set(kFloats, 12582912.0F + 127);
  const Vector shifted = hn::Add(x, magic);
  const Vector fraction = hn::Sub(x, hn::Sub(shifted, magic));

  constexpr auto kTaylor = [] {
    std::array<double, 7> terms{1};
    for (std::size_t n = 1; n < terms.size(); ++n)
      terms[n] = terms[n - 1] * std::numbers::ln2 / static_cast<double>(n);
    return terms;
  }();
  Vector power = hn::Set(kFloats, static_cast<float>(kTaylor.back()));
#pragma GCC unroll 8
  for (std::size_t n = kTaylor.size() - 1; n > 0; --n) {
    power = hn::MulAdd(power, fraction, hn::Set(kFloats, static_cast<float>(kTaylor[n - 1])));
  }

  const hn::RebindToUnsigned<hn::ScalableTag<float>> bits;
  const Vector whole_power = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(bits, shifted)));
  return hn::IfThenZeroElse(hn::Lt(x, hn::Set(kFloats, -64.0F)), hn::Mul(power, whole_power));
}

/// Both matrices are packed: `from` is rows x columns.
HWY_INLINE void transpose(const float* HWY_RESTRICT from, Index rows, Index columns, float* HWY_RESTRICT to) {
#if HWY_TARGET != HWY_SCALAR
  if (rows % 4 == 0 && columns % 4 == 0) {
    const hn::Full128<float> four;
    for (Index row = 0; row < rows; row += 4) {
      for (Index column = 0; column < columns; column += 4) {
        const float* in = from + row * columns + column;
        const auto a = hn::LoadU(four, in);
        const auto b = hn::LoadU(four, in + columns);
        const auto c = hn::LoadU(four, in + 2 * columns);
        const auto d = hn::LoadU(four, in + 3 * columns);
        const auto low_ac = hn::InterleaveLower(four, a, c);
        const auto low_bd = hn::InterleaveLower(four, b, d);
        const auto high_ac = hn::InterleaveUpper(four, a, c);
        const auto high_bd = hn::InterleaveUpper(four, b, d);
        float* out = to + column * rows + row;
        hn::StoreU(hn::InterleaveLower(four, low_ac, low_bd), four, out);
        hn::StoreU(hn::InterleaveUpper(four, low_ac, low_bd), four, out + rows);
        hn::StoreU(hn::InterleaveLower(four, high_ac, high_bd), four, out + 2 * rows);
        hn::StoreU(hn::InterleaveUpper(four, high_ac, high_bd), four, out + 3 * rows);
      }
    }
    return;
  }
#endif
  for (Index row = 0; row < rows; ++row) {
    for (Index column = 0; column < columns; ++column) to[column * rows + row] = from[row * columns + column];
  }
}

}  // namespace fullwarp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
