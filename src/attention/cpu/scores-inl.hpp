// Highway includes this once for each target, hence the toggling guard.
#if defined(FULLWARP_ATTENTION_SCORES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FULLWARP_ATTENTION_SCORES_INL
#undef FULLWARP_ATTENTION_SCORES_INL
#else
#define FULLWARP_ATTENTION_SCORES_INL
#endif

#include <hwy/contrib/math/math-inl.h>

#include <algorithm>

#include "attention/cpu/rows.hpp"
#include "device/cpu/vector_ops-inl.hpp"

// The vector code that both passes use. It gives them the same scores, bit for bit.
HWY_BEFORE_NAMESPACE();
namespace fullwarp::attn::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
namespace ops = cpu::HWY_NAMESPACE;
using ops::Index;
using ops::kFloats;
using ops::kLanes;
using ops::Vector;

HWY_INLINE Vector load(const float* from) { return hn::Load(kFloats, from); }
HWY_INLINE void store(Vector value, float* to) { hn::Store(value, kFloats, to); }

/// Reads `count` rows into the first of `width` lanes, and clears the other lanes. `staging` is left with
/// the same `width` rows, not transposed.
inline void load_transposed(const RowReader& rows, RowIndex first, int count, Index width, float* staging,
                            float* to) {
  rows.copy(first, count, staging);
  std::fill(staging + Index{count} * rows.columns, staging + width * rows.columns, 0.0F);
  ops::transpose(staging, width, rows.columns, to);
}

inline void store_transposed(const RowWriter& rows, RowIndex first, int count, Index width, float* staging,
                             const float* from) {
  ops::transpose(from, rows.columns, width, staging);
  rows.write(first, count, staging);
}

/// The products of `count` packed rows with each lane of `transposed`.
template <Index kVectors>
HWY_NOINLINE void multiply_with_lanes(const float* rows, Index count, Index columns, const float* transposed,
                                      float* products) {
  ops::multiply<kVectors>({rows, columns, 1}, count, columns, transposed,
                          [products](Index row, Index column, Vector sum)
                              HWY_ATTR { store(sum, products + row * kVectors * kLanes + column); });
}

/// The first part of the transform, on a whole number of vectors.
inline void transform_scores(const ScoreTransform& transform, Index count, float* scores) {
  if (transform.is_identity()) return;
  const Vector factor = hn::Set(kFloats, transform.factor);
  const bool is_capped = transform.is_capped;
  for (Index i = 0; i < count; i += kLanes) {
    const Vector score = hn::Mul(load(scores + i), factor);
    store(is_capped ? hn::Tanh(kFloats, score) : score, scores + i);
  }
}

/// Fills the lanes outside `kept`, in a row of `width` lanes whose first has the index `first`.
inline void fill_lanes_outside(IndexRange kept, int first, Index width, float value, float* row) {
  const auto lane_of = [&](int index) { return std::clamp<Index>(index - first, 0, width); };
  std::fill(row, row + lane_of(kept.first), value);
  std::fill(row + lane_of(kept.end), row + width, value);
}

inline IndexRange overlap(IndexRange a, IndexRange b) {
  return {std::max(a.first, b.first), std::min(a.end, b.end)};
}

}  // namespace fullwarp::attn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
