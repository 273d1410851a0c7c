// Highway includes this once for each target, hence the toggling guard.
#if defined(FULLWARP_ATTENTION_STRIP_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FULLWARP_ATTENTION_STRIP_INL
#undef FULLWARP_ATTENTION_STRIP_INL
#else
#define FULLWARP_ATTENTION_STRIP_INL
#endif

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "attention/cpu/kernels.hpp"
#include "attention/slice.hpp"
#include "device/cpu/vector_ops-inl.hpp"
#include "tensor/convert.hpp"

HWY_BEFORE_NAMESPACE();
namespace fullwarp::attn::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
namespace ops = cpu::HWY_NAMESPACE;
using ops::Index;
using ops::kFloats;
using ops::kLanes;
using ops::Vector;

/// Packed fp32 rows of the keys or the values.
struct KeyBlock {
  const float* data;
  int count;
};

/// Uses the caller's memory where it is packed fp32 already, and else converts into `staging`.
inline KeyBlock load_block(const Problem& problem, const KeyValueSource& source, const RowRange& queries,
                           IndexRange keys, float* staging) {
  const KeyValueSource::Rows rows =
      source.rows_from(problem.sequence(queries.batch), queries.head / problem.group(), keys.first);
  const InputOperand& tensor = rows.tensor;
  const void* from = starting_at(tensor, source.dtype, rows.first).data;
  const int count = keys.size();
  if (source.dtype == DType::fp32 && tensor.column_stride == 1 && tensor.row_stride == problem.dim) {
    return {static_cast<const float*>(from), count};
  }
  cpu::widen(from, {source.dtype, count, problem.dim, tensor.row_stride, tensor.column_stride}, staging);
  return {staging, count};
}

/// The state of `kWidth` queries, held transposed: a lane for each query. The softmax then needs no
/// sums across lanes, and keys and values are read as they lie.
template <Index kVectors>
class Strip {
 public:
  static constexpr Index kWidth = kVectors * kLanes;

  /// For each query: itself and its output, then its maximum, sum and correction.
  static constexpr Index floats(int dim) { return (2 * Index{dim} + 3) * kWidth; }

  /// Strip number `index` of `range`. Its state lives in `memory`, so this is only a view.
  Strip(const Problem& problem, const RowRange& range, int index, float* memory)
      : problem_(problem),
        sequence_(problem.sequence(range.batch)),
        rows_{range.batch, range.head, range.first + index * int{kWidth},
              std::min(int{kWidth}, range.count - index * int{kWidth})},
        queries_(memory + index * floats(problem.dim)),
        output_(queries_ + problem.dim * kWidth),
        maximum_(output_ + problem.dim * kWidth),
        sum_(maximum_ + kWidth),
        correction_(sum_ + kWidth) {}

  [[nodiscard]] IndexRange visible_keys() const {
    return problem_.mask.keys_seen_by_any(sequence_, rows_.queries());
  }

  void reset() {
    std::fill_n(output_, problem_.dim * kWidth, 0.0F);
    // Finite, so that a row with every key masked never computes inf - inf.
    std::fill_n(maximum_, kWidth, std::numeric_limits<float>::lowest());
    std::fill_n(sum_, kWidth, 0.0F);
    std::fill_n(correction_, kWidth, 1.0F);
  }

  void load_queries(float* staging) {
    const InputOperand& q = problem_.q;
    const Index dim = problem_.dim;
    cpu::widen(starting_at(q, problem_.dtype, row_index(0)).data,
               {problem_.dtype, rows_.count, dim, q.row_stride, q.column_stride}, staging);
    std::fill(staging + rows_.count * dim, staging + kWidth * dim, 0.0F);
    ops::transpose(staging, kWidth, dim, queries_);
  }

  HWY_NOINLINE void score(const KeyBlock& keys, float* scores) const {
    ops::multiply<kVectors>({keys.data, problem_.dim, 1}, keys.count, problem_.dim, queries_,
                            [scores](Index key, Index column, Vector sum)
                                HWY_ATTR { store(sum, scores + key * kWidth + column); });
  }

  /// Applies the score transform and the mask.
  void modify(IndexRange keys, float* scores) const {
    if (!problem_.transform.is_identity())
      std::transform(scores, scores + keys.size() * kWidth, scores, problem_.transform);

    const IndexRange unmasked = problem_.mask.keys_seen_by_all(sequence_, rows_.queries());
    if (unmasked.contains(keys)) return;
    const auto lane_of = [&](int query) { return std::clamp<Index>(query - rows_.first, 0, kWidth); };
    for (int key = keys.first; key < keys.end; ++key, scores += kWidth) {
      if (unmasked.contains(key)) continue;
      const IndexRange queries = problem_.mask.queries_that_see(sequence_, key);
      std::fill(scores, scores + lane_of(queries.first), -INFINITY);
      std::fill(scores + lane_of(queries.end), scores + kWidth, -INFINITY);
    }
  }

  /// Turns scores into weights relative to the running maximum, and notes the factor that earlier ones need.
  HWY_NOINLINE void softmax_step(int count, float* scores) {
    const Vector to_log2 = hn::Set(kFloats, problem_.transform.magnitude * std::numbers::log2e_v<float>);
    std::array<Vector, kVectors> top;
    for (Index v = 0; v < kVectors; ++v) top[v] = load(maximum_ + v * kLanes);
    for (Index key = 0; key < count; ++key) {
      for (Index v = 0; v < kVectors; ++v) top[v] = hn::Max(top[v], load(scores + key * kWidth + v * kLanes));
    }

    for (Index v = 0, column = 0; v < kVectors; ++v, column += kLanes) {
      const Vector correction =
          ops::exp2_of_nonpositive(hn::Mul(hn::Sub(load(maximum_ + column), top[v]), to_log2));
      store(correction, correction_ + column);
      store(top[v], maximum_ + column);
      store(hn::Mul(load(sum_ + column), correction), sum_ + column);
    }

    // Summing in runs keeps the rounding of a long row small.
    constexpr Index kRun = 128;
    for (Index run = 0; run < count; run += kRun) {
      for (Index v = 0, column = 0; v < kVectors; ++v, column += kLanes) {
        Vector sum = hn::Zero(kFloats);
        for (Index key = run; key < std::min<Index>(count, run + kRun); ++key) {
          float* at = scores + key * kWidth + column;
          const Vector weight = ops::exp2_of_nonpositive(hn::Mul(hn::Sub(load(at), top[v]), to_log2));
          store(weight, at);
          sum = hn::Add(sum, weight);
        }
        store(hn::Add(load(sum_ + column), sum), sum_ + column);
      }
    }
  }

  HWY_NOINLINE void accumulate(const KeyBlock& values, const float* weights) {
    ops::multiply<kVectors>({values.data, 1, problem_.dim}, problem_.dim, values.count, weights,
                            [output = output_, correction = correction_](Index row, Index column, Vector sum)
                                HWY_ATTR {
                                  float* at = output + row * kWidth + column;
                                  store(hn::MulAdd(load(at), load(correction + column), sum), at);
                                });
  }

  /// Divides `rows` x `kWidth` values by their queries' sums. A query that saw no key gives zeros.
  void normalise(Index rows, float* values) const {
    for (Index column = 0; column < kWidth; column += kLanes) {
      const Vector sum = load(sum_ + column);
      const auto empty = hn::Eq(sum, hn::Zero(kFloats));
      const Vector inverse = hn::Div(hn::Set(kFloats, 1.0F), sum);
      for (Index row = 0; row < rows; ++row) {
        float* at = values + row * kWidth + column;
        store(hn::IfThenZeroElse(empty, hn::Mul(load(at), inverse)), at);
      }
    }
  }

  void normalise_output() { normalise(problem_.dim, output_); }

  void store_output(float* staging) const {
    const OutputOperand& out = problem_.out;
    ops::transpose(output_, problem_.dim, kWidth, staging);
    cpu::narrow(staging, starting_at(out, problem_.out_dtype, row_index(0)).data,
                {problem_.out_dtype, rows_.count, problem_.dim, out.row_stride, out.column_stride});
  }

  void store_log_sum_exp() const {
    if (problem_.log_sum_exp.data == nullptr) return;
    for (int row = 0; row < rows_.count; ++row) {
      auto* totals = problem_.log_sum_exp.row<float>(row_index(row));
      totals[0] = problem_.is_key_split ? maximum_[row]
                                        : maximum_[row] * problem_.transform.magnitude + std::log(sum_[row]);
      if (problem_.is_key_split) totals[1] = sum_[row];
    }
  }

 private:
  [[nodiscard]] RowIndex row_index(int lane) const {
    return sequence_.query_row(rows_.head, rows_.first + lane);
  }

  static HWY_INLINE Vector load(const float* from) { return hn::Load(kFloats, from); }
  static HWY_INLINE void store(Vector value, float* to) { hn::Store(value, kFloats, to); }

  const Problem& problem_;
  Sequence sequence_;
  RowRange rows_;
  float* queries_;
  float* output_;
  float* maximum_;
  float* sum_;
  float* correction_;
};

}  // namespace fullwarp::attn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
