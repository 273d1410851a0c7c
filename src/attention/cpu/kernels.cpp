#include "attention/cpu/kernels.hpp"

#include "base/arithmetic.hpp"
#include "device/cpu/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "attention/cpu/kernels.cpp"
#include <hwy/foreach_target.h>

#include "attention/cpu/backward-inl.hpp"
#include "attention/cpu/strip-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fullwarp::attn::HWY_NAMESPACE {
namespace {

// A block's weights must stay in L1 while the values pass. A multiple of the products' 6 and 8 rows.
constexpr int kBlockKeys = 96;

/// One task: its strips, and the scratch that they share.
template <Index kVectors>
class CpuTask {
 public:
  static constexpr Index kWidth = Strip<kVectors>::kWidth;
  static_assert(kWidth <= kBlockKeys, "a strip's rows are staged where a block's are");

  static std::size_t scratch_floats(const Problem& problem, int rows) {
    return static_cast<std::size_t>(kBlockKeys * (kWidth + problem.dim + problem.value_dim) +
                                    ceil_div<Index>(rows, kWidth) * Strip<kVectors>::floats(problem));
  }

  CpuTask(const Problem& problem, const RowRange& rows, float* scratch)
      : problem_(problem),
        sequence_(problem.sequence(rows.sequence)),
        rows_(rows),
        strips_(ceil_div(rows.count, int{kWidth})),
        block_scores_(scratch),
        key_staging_(block_scores_ + kBlockKeys * kWidth),
        value_staging_(key_staging_ + kBlockKeys * Index{problem.dim}),
        strip_memory_(value_staging_ + kBlockKeys * Index{problem.value_dim}) {}

  void flash(KeyPart part) {
    for (int i = 0; i < strips_; ++i) {
      strip(i).reset();
      strip(i).load_queries(key_staging_);
    }
    const IndexRange visible = part.of(problem_.mask.keys_seen_by_any(sequence_, rows_.queries()));
    for (int first = visible.first; first < visible.end; first += kBlockKeys) {
      const IndexRange block = overlap(visible, {first, first + kBlockKeys});
      const float* keys = read_keys(block);
      const float* values = read_values(block);
      for (int i = 0; i < strips_; ++i) {
        Strip<kVectors> queries = strip(i);
        const IndexRange seen = overlap(block, queries.visible_keys());
        if (seen.is_empty()) continue;
        const Index skipped = seen.first - first;
        queries.score(keys + skipped * problem_.dim, seen.size(), block_scores_);
        queries.modify(seen, block_scores_);
        queries.softmax_step(seen.size(), block_scores_);
        queries.accumulate(values + skipped * problem_.value_dim, seen.size(), block_scores_);
      }
    }
    for (int i = 0; i < strips_; ++i) {
      strip(i).finish_softmax();
      strip(i).normalise_output();
      strip(i).store_output(value_staging_);
    }
  }

  void math_scores(float* scores) {
    for (int i = 0; i < strips_; ++i) strip(i).load_queries(key_staging_);
    for (int first = 0; first < sequence_.keys; first += kBlockKeys) {
      const IndexRange block = sequence_.keys_from(first, kBlockKeys);
      const float* keys = read_keys(block);
      for (int i = 0; i < strips_; ++i) strip(i).score(keys, block.size(), scores + offset(i, first));
    }
  }

  void math_softmax(float* scores) {
    for (int i = 0; i < strips_; ++i) {
      Strip<kVectors> queries = strip(i);
      queries.reset();
      queries.modify({0, sequence_.keys}, scores + offset(i, 0));
      queries.softmax_step(sequence_.keys, scores + offset(i, 0));
      queries.finish_softmax();
      queries.normalise(sequence_.keys, scores + offset(i, 0));
    }
  }

  void math_output(const float* weights) {
    for (int i = 0; i < strips_; ++i) strip(i).reset();
    for (int first = 0; first < sequence_.keys; first += kBlockKeys) {
      const IndexRange block = sequence_.keys_from(first, kBlockKeys);
      const float* values = read_values(block);
      for (int i = 0; i < strips_; ++i) strip(i).accumulate(values, block.size(), weights + offset(i, first));
    }
    for (int i = 0; i < strips_; ++i) strip(i).store_output(value_staging_);
  }

 private:
  [[nodiscard]] Strip<kVectors> strip(int index) const { return {problem_, rows_, index, strip_memory_}; }
  [[nodiscard]] Index offset(int strip_index, int key) const {
    return (Index{strip_index} * sequence_.keys + key) * kWidth;
  }

  [[nodiscard]] const float* read(const KeyValueSource& source, int columns, IndexRange keys,
                                  float* staging) const {
    const KeyValueSource::Rows rows = source.rows_from(sequence_, rows_.head / problem_.group(), keys.first);
    return RowReader{rows.tensor, source.dtype, columns}.read(rows.first, keys.size(), staging);
  }
  [[nodiscard]] const float* read_keys(IndexRange keys) const {
    return read(problem_.key_source(), problem_.dim, keys, key_staging_);
  }
  [[nodiscard]] const float* read_values(IndexRange keys) const {
    return read(problem_.value_source(), problem_.value_dim, keys, value_staging_);
  }

  const Problem& problem_;
  Sequence sequence_;
  RowRange rows_;
  int strips_;
  float* block_scores_;
  float* key_staging_;
  float* value_staging_;
  float* strip_memory_;
};

template <Index kVectors>
void run_flash(const Problem& problem, const RowRange& rows, KeyPart part, float* scratch) {
  CpuTask<kVectors>(problem, rows, scratch).flash(part);
}

template <Index kVectors, auto kPass>
void run_math_pass(const Problem& problem, const RowRange& rows, float* scores, float* scratch) {
  (CpuTask<kVectors>(problem, rows, scratch).*kPass)(scores);
}

template <Index kVectors>
CpuKernels kernels_of_width() {
  using T = CpuTask<kVectors>;
  return {.strip_rows = T::kWidth,
          .scratch_floats = &T::scratch_floats,
          .flash = &run_flash<kVectors>,
          .math_scores = &run_math_pass<kVectors, &T::math_scores>,
          .math_softmax = &run_math_pass<kVectors, &T::math_softmax>,
          .math_output = &run_math_pass<kVectors, &T::math_output>};
}

CpuKernels kernels_for(int queries) {
  return queries <= ops::kWideVectors * kLanes / 2 ? kernels_of_width<1>()
                                                   : kernels_of_width<ops::kWideVectors>();
}

}  // namespace
}  // namespace fullwarp::attn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fullwarp::attn {

CpuKernels cpu_kernels(cpu::Isa isa, int queries) { return FULLWARP_FOR_ISA(isa, kernels_for)(queries); }

CpuBackwardKernels cpu_backward_kernels(cpu::Isa isa) { return FULLWARP_FOR_ISA(isa, backward_kernels)(); }

}  // namespace fullwarp::attn
#endif
