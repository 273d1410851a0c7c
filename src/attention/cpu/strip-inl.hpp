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
#include "attention/cpu/scores-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fullwarp::attn::HWY_NAMESPACE {

/// The state of `kWidth` queries, held transposed: a lane for each query. The softmax then needs no
/// sums across lanes, and keys and values are read as they lie.
template <Index kVectors>
class Strip {
 public:
  static constexpr Index kWidth = kVectors * kLanes;

  /// For each query: itself and its output, then its maximum, sum, correction and what a sink leaves its
  /// keys.
  static Index floats(const Problem& problem) {
    return (Index{problem.dim} + problem.value_dim + 4) * kWidth;
  }

  /// Strip number `index` of `range`. Its state lives in `memory`, so this is only a view.
  Strip(const Problem& problem, const RowRange& range, int index, float* memory)
      : problem_(problem),
        sequence_(problem.sequence(range.sequence)),
        rows_{range.sequence, range.head, range.first + index * int{kWidth},
              std::min(int{kWidth}, range.count - index * int{kWidth})},
        queries_(memory + index * floats(problem)),
        output_(queries_ + problem.dim * kWidth),
        maximum_(output_ + problem.value_dim * kWidth),
        sum_(maximum_ + kWidth),
        correction_(sum_ + kWidth),
        share_(correction_ + kWidth) {}

  [[nodiscard]] IndexRange visible_keys() const {
    return problem_.mask.keys_seen_by_any(sequence_, rows_.queries());
  }

  void reset() {
    std::fill_n(output_, problem_.value_dim * kWidth, 0.0F);
    // Finite, so that a row with every key masked never computes inf - inf.
    std::fill_n(maximum_, kWidth, std::numeric_limits<float>::lowest());
    std::fill_n(sum_, kWidth, 0.0F);
    std::fill_n(correction_, kWidth, 1.0F);
    std::fill_n(share_, kWidth, 1.0F);
  }

  void load_queries(float* staging) {
    load_transposed({problem_.q, problem_.dtype, problem_.dim}, row_index(0), rows_.count, kWidth, staging,
                    queries_);
  }

  /// `keys` are packed rows.
  void score(const float* keys, int count, float* scores) const {
    multiply_with_lanes<kVectors>(keys, count, problem_.dim, queries_, scores);
  }

  /// Applies the score transform and the mask.
  void modify(IndexRange keys, float* scores) const {
    transform_scores(problem_.transform, keys.size() * kWidth, scores);

    const IndexRange unmasked = problem_.mask.keys_seen_by_all(sequence_, rows_.queries());
    if (unmasked.contains(keys)) return;
    for (int key = keys.first; key < keys.end; ++key, scores += kWidth) {
      if (unmasked.contains(key)) continue;
      fill_lanes_outside(problem_.mask.queries_that_see(sequence_, key), rows_.first, kWidth, -INFINITY,
                         scores);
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

  HWY_NOINLINE void accumulate(const float* values, int count, const float* weights) {
    ops::multiply<kVectors>({values, 1, problem_.value_dim}, problem_.value_dim, count, weights,
                            [output = output_, correction = correction_](Index row, Index column, Vector sum)
                                HWY_ATTR {
                                  float* at = output + row * kWidth + column;
                                  store(hn::MulAdd(load(at), load(correction + column), sum), at);
                                });
  }

  /// After the last key: lets the sink join, and writes the log-sum-exp.
  void finish_softmax() {
    const bool is_wanted = problem_.log_sum_exp.data != nullptr;
    if (!is_wanted && problem_.transform.sinks == nullptr) return;
    for (int row = 0; row < rows_.count; ++row) {
      if (problem_.is_key_split) {
        auto* totals = problem_.log_sum_exp.row<float>(row_index(row));
        totals[0] = maximum_[row];
        totals[1] = sum_[row];
        continue;
      }
      const WithSink softmax = finished_softmax(problem_.transform, rows_.head, maximum_[row], sum_[row]);
      share_[row] = softmax.share_of_keys;
      if (is_wanted) *problem_.log_sum_exp.row<float>(row_index(row)) = softmax.log_sum_exp;
    }
  }

  /// Divides `rows` x `kWidth` values by their queries' sums. A query that saw no key gives zeros.
  void normalise(Index rows, float* values) const {
    for (Index column = 0; column < kWidth; column += kLanes) {
      const Vector sum = load(sum_ + column);
      const auto empty = hn::Eq(sum, hn::Zero(kFloats));
      const Vector inverse = hn::Div(load(share_ + column), sum);
      for (Index row = 0; row < rows; ++row) {
        float* at = values + row * kWidth + column;
        store(hn::IfThenZeroElse(empty, hn::Mul(load(at), inverse)), at);
      }
    }
  }

  void normalise_output() { normalise(problem_.value_dim, output_); }

  void store_output(float* staging) const {
    store_transposed({problem_.out, problem_.out_dtype, problem_.value_dim}, row_index(0), rows_.count,
                     kWidth, staging, output_);
  }

 private:
  [[nodiscard]] RowIndex row_index(int lane) const {
    return sequence_.query_row(rows_.head, rows_.first + lane);
  }

  const Problem& problem_;
  Sequence sequence_;
  RowRange rows_;
  float* queries_;
  float* output_;
  float* maximum_;
  float* sum_;
  float* correction_;
  float* share_;
};

}  // namespace fullwarp::attn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
