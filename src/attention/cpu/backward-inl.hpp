// Highway includes this once for each target, hence the toggling guard.
#if defined(FULLWARP_ATTENTION_BACKWARD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FULLWARP_ATTENTION_BACKWARD_INL
#undef FULLWARP_ATTENTION_BACKWARD_INL
#else
#define FULLWARP_ATTENTION_BACKWARD_INL
#endif

#include <algorithm>
#include <array>
#include <limits>
#include <numbers>

#include "attention/cpu/kernels.hpp"
#include "attention/cpu/scores-inl.hpp"
#include "base/arithmetic.hpp"

HWY_BEFORE_NAMESPACE();
namespace fullwarp::attn::HWY_NAMESPACE {

// A block's weights must stay in L1 while the gradient of the output passes. A multiple of the products' 6
// and 8 rows.
inline constexpr int kBlockQueries = 96;
inline constexpr Index kStripKeys = ops::kWideVectors * kLanes;
static_assert(kStripKeys <= kBlockQueries, "a strip's rows are staged where a block's are");

template <Index kVectors>
HWY_NOINLINE void add_product(ops::Scalars left, Index rows, Index depth, const float* right, float* sums,
                              Index sums_stride) {
  ops::multiply<kVectors>(left, rows, depth, right, [=](Index row, Index column, Vector sum) HWY_ATTR {
    float* at = sums + row * sums_stride + column;
    hn::StoreU(hn::Add(hn::LoadU(kFloats, at), sum), kFloats, at);
  });
}

/// Some queries of one head, with their rows of q and of the gradient of out as packed fp32.
struct QueryBlock {
  int head;
  IndexRange queries;
  const float* q;
  const float* d_out;
};

/// The state of `kStripKeys` keys, held transposed: a lane for each key. Queries are then read as they lie.
class KeyStrip {
 public:
  /// For each key: itself and its gradient, the same for its value, and itself again in panels.
  static Index floats(const Problem& problem) {
    return (2 * Index{problem.dim} + 2 * Index{problem.value_dim} + padded_dim(problem)) * kStripKeys;
  }

  /// Strip number `index` of `task`. Its state lives in `memory`, so this is only a view.
  KeyStrip(const Problem& problem, const KeyTask& task, int index, float* memory)
      : problem_(problem),
        sequence_(problem.sequence(task.sequence)),
        range_(
            overlap(task.keys, sequence_.keys_from(task.keys.first + index * int{kStripKeys}, kStripKeys))),
        first_row_(sequence_.key_row(task.kv_head, range_.first)),
        keys_(memory + index * floats(problem)),
        values_(keys_ + problem.dim * kStripKeys),
        d_keys_(values_ + problem.value_dim * kStripKeys),
        d_values_(d_keys_ + problem.dim * kStripKeys),
        key_panels_(d_values_ + problem.value_dim * kStripKeys) {}

  [[nodiscard]] IndexRange visible_queries() const {
    return problem_.mask.queries_that_see_any(sequence_, range_);
  }

  void start(float* staging) {
    const Index dim = problem_.dim;
    load_transposed({problem_.v, problem_.dtype, problem_.value_dim}, first_row_, range_.size(), kStripKeys,
                    staging, values_);
    load_transposed({problem_.k, problem_.dtype, problem_.dim}, first_row_, range_.size(), kStripKeys,
                    staging, keys_);
    std::fill(d_keys_, key_panels_ + padded_dim(problem_) * kStripKeys, 0.0F);
    for (Index column = 0; column < dim; column += panel_width(column)) {
      const Index width = panel_width(column);
      for (Index key = 0; key < range_.size(); ++key) {
        std::copy_n(staging + key * dim + column, std::min(width, dim - column),
                    key_panels_ + column * kStripKeys + key * width);
      }
    }
  }

  /// Computes the weights again, and the gradients of the scores before their transform.
  void differentiate_scores(const QueryBlock& block, const QuerySums& sums, float* weights,
                            float* d_scores) const {
    const Index count = block.queries.size();
    multiply_with_lanes<ops::kWideVectors>(block.q, count, problem_.dim, keys_, weights);
    transform_scores(problem_.transform, count * kStripKeys, weights);
    multiply_with_lanes<ops::kWideVectors>(block.d_out, count, problem_.value_dim, values_, d_scores);
    differentiate_softmax(block, sums, weights, d_scores);
    mask(block.queries, weights, d_scores);
  }

  void add_to_own_gradients(const QueryBlock& block, const float* weights, const float* d_scores) {
    const Index count = block.queries.size();
    add_product<ops::kWideVectors>({block.d_out, 1, problem_.value_dim}, problem_.value_dim, count, weights,
                                   d_values_, kStripKeys);
    add_product<ops::kWideVectors>({block.q, 1, problem_.dim}, problem_.dim, count, d_scores, d_keys_,
                                   kStripKeys);
  }

  /// The one product whose lanes are columns, so it takes the keys in panels of columns.
  void add_to_query_gradients(const QueryBlock& block, const float* d_scores,
                              const OutputOperand& d_q) const {
    auto* sums = d_q.row<float>(sequence_.query_row(block.head, block.queries.first));
    for (Index column = 0; column < problem_.dim; column += panel_width(column)) {
      const auto add = panel_width(column) == kStripKeys ? &add_product<ops::kWideVectors> : &add_product<1>;
      add({d_scores, kStripKeys, 1}, block.queries.size(), range_.size(), key_panels_ + column * kStripKeys,
          sums + column, d_q.row_stride);
    }
  }

  void store_gradients(const BackwardProblem& backward, float* staging) const {
    store_transposed({backward.d_k, problem_.dtype, problem_.dim}, first_row_, range_.size(), kStripKeys,
                     staging, d_keys_);
    store_transposed({backward.d_v, problem_.dtype, problem_.value_dim}, first_row_, range_.size(),
                     kStripKeys, staging, d_values_);
  }

 private:
  static Index padded_dim(const Problem& problem) { return round_up<Index>(problem.dim, kLanes); }
  [[nodiscard]] Index panel_width(Index column) const {
    return column + kStripKeys <= padded_dim(problem_) ? kStripKeys : kLanes;
  }

  /// In place: scores become weights, and the gradients of the weights become those of the scores.
  HWY_NOINLINE void differentiate_softmax(const QueryBlock& block, const QuerySums& sums, float* weights,
                                          float* d_scores) const {
    const Vector magnitude = hn::Set(kFloats, problem_.transform.magnitude);
    const Vector scale = hn::Set(kFloats, problem_.transform.scale());
    const Vector to_log2 = hn::Set(kFloats, std::numbers::log2e_v<float>);
    const Vector one = hn::Set(kFloats, 1.0F);
    const bool is_capped = problem_.transform.is_capped;
    const RowIndex first = sequence_.query_row(block.head, block.queries.first);
    const float* log_sum_exps = problem_.log_sum_exp.row<float>(first);
    const Index stride = problem_.log_sum_exp.row_stride;
    const float* deltas = sums.delta.row<float>(first);
    for (Index row = 0, count = block.queries.size(); row < count; ++row) {
      const Vector log_sum_exp = hn::Set(kFloats, log_sum_exps[row * stride]);
      const Vector delta = hn::Set(kFloats, deltas[row]);
      for (Index at = row * kStripKeys; at < (row + 1) * kStripKeys; at += kLanes) {
        const Vector score = load(weights + at);
        // Rounded before the subtraction, as the log-sum-exp was, so that a huge score still gets weight 1.
        const Vector scaled = hn::Min(log_sum_exp, hn::Mul(score, magnitude));
        const Vector weight = ops::exp2_of_nonpositive(hn::Mul(hn::Sub(scaled, log_sum_exp), to_log2));
        const Vector slope = is_capped ? hn::Mul(scale, hn::NegMulAdd(score, score, one)) : scale;
        store(weight, weights + at);
        store(hn::Mul(weight, hn::Mul(hn::Sub(load(d_scores + at), delta), slope)), d_scores + at);
      }
    }
  }

  void mask(IndexRange queries, float* weights, float* d_scores) const {
    const IndexRange unmasked = problem_.mask.queries_that_see_all(sequence_, range_);
    if (unmasked.contains(queries)) return;
    for (int query = queries.first; query < queries.end; ++query) {
      if (unmasked.contains(query)) continue;
      const IndexRange seen = problem_.mask.keys_seen_by(sequence_, query);
      const Index row = (query - queries.first) * kStripKeys;
      fill_lanes_outside(seen, range_.first, kStripKeys, 0, weights + row);
      fill_lanes_outside(seen, range_.first, kStripKeys, 0, d_scores + row);
    }
  }

  const Problem& problem_;
  Sequence sequence_;
  IndexRange range_;
  RowIndex first_row_;
  float* keys_;
  float* values_;
  float* d_keys_;
  float* d_values_;
  float* key_panels_;
};

/// One task of the backward pass: its strips, and the scratch that they share.
class BackwardTask {
 public:
  static std::size_t scratch_floats(const Problem& problem, int keys) {
    return static_cast<std::size_t>(kBlockQueries * (2 * kStripKeys + widest(problem) + problem.value_dim) +
                                    ceil_div<Index>(keys, kStripKeys) * KeyStrip::floats(problem));
  }

  BackwardTask(const BackwardProblem& backward, const QuerySums& sums, const KeyTask& task, float* scratch)
      : backward_(backward),
        problem_(backward.forward),
        sums_(sums),
        task_(task),
        sequence_(problem_.sequence(task.sequence)),
        strips_(ceil_div(task.keys.size(), int{kStripKeys})),
        weights_(scratch),
        d_scores_(weights_ + kBlockQueries * kStripKeys),
        staging_(d_scores_ + kBlockQueries * kStripKeys),
        d_out_staging_(staging_ + kBlockQueries * widest(problem_)),
        strip_memory_(d_out_staging_ + kBlockQueries * Index{problem_.value_dim}) {}

  void run() {
    for (int i = 0; i < strips_; ++i) strip(i).start(staging_);
    const IndexRange visible = problem_.mask.queries_that_see_any(sequence_, task_.keys);
    for (int member = 0; member < problem_.group(); ++member) {
      // Blocks start at the same rows in every task, so the sums do not depend on how the keys were cut.
      // The last come first: under a causal mask, every task has those.
      for (int end = round_up(visible.end, kBlockQueries); end > visible.first; end -= kBlockQueries) {
        const int needed = sequence_.queries - (end - kBlockQueries);
        visit(member, overlap(visible, {end - kBlockQueries, end}), needed);
        report(member, needed);
      }
      report(member, std::numeric_limits<int>::max());
    }
    for (int i = 0; i < strips_; ++i) strip(i).store_gradients(backward_, staging_);
  }

 private:
  static Index widest(const Problem& problem) { return std::max(problem.dim, problem.value_dim); }
  [[nodiscard]] KeyStrip strip(int index) const { return {problem_, task_, index, strip_memory_}; }

  /// `progress` is what the earlier task must reach before this one may add to these queries.
  void visit(int member, IndexRange queries, int progress) {
    const int head = task_.kv_head * problem_.group() + member;
    const RowIndex first = sequence_.query_row(head, queries.first);
    const float* q =
        RowReader{problem_.q, problem_.dtype, problem_.dim}.read(first, queries.size(), staging_);
    const float* d_out = RowReader{backward_.d_out, problem_.dtype, problem_.value_dim}.read(
        first, queries.size(), d_out_staging_);
    for (int i = 0; i < strips_; ++i) {
      KeyStrip keys = strip(i);
      const IndexRange seeing = overlap(queries, keys.visible_queries());
      if (seeing.is_empty()) continue;
      const Index skipped = seeing.first - queries.first;
      const QueryBlock block{head, seeing, q + skipped * problem_.dim, d_out + skipped * problem_.value_dim};
      keys.differentiate_scores(block, sums_, weights_, d_scores_);
      keys.add_to_own_gradients(block, weights_, d_scores_);
      wait_for_earlier_keys(member, progress);
      keys.add_to_query_gradients(block, d_scores_, sums_.d_q);
    }
  }

  void wait_for_earlier_keys(int member, int progress) const {
    if (task_.earlier_progress == nullptr) return;
    const std::atomic<int>& earlier = task_.earlier_progress[member];
    for (int reached = earlier; reached < progress; reached = earlier) earlier.wait(reached);
  }

  void report(int member, int progress) const {
    task_.progress[member] = progress;
    task_.progress[member].notify_all();
  }

  const BackwardProblem& backward_;
  const Problem& problem_;
  const QuerySums& sums_;
  const KeyTask& task_;
  Sequence sequence_;
  int strips_;
  float* weights_;
  float* d_scores_;
  float* staging_;
  float* d_out_staging_;
  float* strip_memory_;
};

inline float dot_product(const float* left, const float* right, Index count) {
  Vector sums = hn::Zero(kFloats);
  Index i = 0;
  for (; i + kLanes <= count; i += kLanes)
    sums = hn::MulAdd(hn::LoadU(kFloats, left + i), hn::LoadU(kFloats, right + i), sums);
  float sum = hn::GetLane(hn::SumOfLanes(kFloats, sums));
  for (; i < count; ++i) sum += left[i] * right[i];
  return sum;
}

inline void start_sums(const BackwardProblem& backward, const QuerySums& sums, const RowRange& rows) {
  const Problem& problem = backward.forward;
  const Sequence sequence = problem.sequence(rows.sequence);
  const auto [data, batch_stride, head_stride, row_stride, column_stride] = problem.out;
  const RowReader out{
      {data, batch_stride, head_stride, row_stride, column_stride}, problem.dtype, problem.value_dim};
  const RowReader d_out{backward.d_out, problem.dtype, problem.value_dim};
  std::array<float, kWidestFlashHead> out_staging;
  std::array<float, kWidestFlashHead> d_out_staging;
  for (int query = rows.first; query < rows.first + rows.count; ++query) {
    const RowIndex row = sequence.query_row(rows.head, query);
    float delta = dot_product(out.read(row, 1, out_staging.data()), d_out.read(row, 1, d_out_staging.data()),
                              problem.value_dim);
    if (backward.d_log_sum_exp.data != nullptr) delta -= *backward.d_log_sum_exp.row<const float>(row);
    *sums.delta.row<float>(row) = delta;
    std::fill_n(sums.d_q.row<float>(row), round_up<Index>(problem.dim, kLanes), 0.0F);
  }
}

inline void differentiate(const BackwardProblem& problem, const QuerySums& sums, const KeyTask& task,
                          float* scratch) {
  BackwardTask(problem, sums, task, scratch).run();
}

inline CpuBackwardKernels backward_kernels() {
  return {.lanes = kLanes,
          .strip_keys = kStripKeys,
          .scratch_floats = &BackwardTask::scratch_floats,
          .start_sums = &start_sums,
          .differentiate = &differentiate};
}

}  // namespace fullwarp::attn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
