#include "attention/cpu/kernels.hpp"

#include "base/arithmetic.hpp"
#include "device/cpu/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "attention/cpu/kernels.cpp"
#include <hwy/foreach_target.h>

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

  static std::size_t scratch_floats(int dim, int rows) {
    return static_cast<std::size_t>(kBlockKeys * (kWidth + 2 * Index{dim}) +
                                    ceil_div<Index>(rows, kWidth) * Strip<kVectors>::floats(dim));
  }

  CpuTask(const Problem& problem, const RowRange& rows, float* scratch)
      : problem_(problem),
        rows_(rows),
        strips_(ceil_div(rows.count, int{kWidth})),
        block_scores_(scratch),
        key_staging_(block_scores_ + kBlockKeys * kWidth),
        value_staging_(key_staging_ + kBlockKeys * Index{problem.dim}),
        strip_memory_(value_staging_ + kBlockKeys * Index{problem.dim}) {}

  void flash() {
    for (int i = 0; i < strips_; ++i) {
      strip(i).reset();
      strip(i).load_queries(key_staging_);
    }
    const IndexRange visible =
        problem_.mask.keys_seen_by_any(problem_.sequence(rows_.batch), rows_.queries());
    for (int first = visible.first; first < visible.end; first += kBlockKeys) {
      KeyBlock keys = block(problem_.key_source(), first, visible.end, key_staging_);
      KeyBlock values = block(problem_.value_source(), first, visible.end, value_staging_);
      for (int i = 0; i < strips_; ++i) {
        Strip<kVectors> queries = strip(i);
        keys.count = values.count = std::min(kBlockKeys, queries.visible_keys().end - first);
        if (keys.count <= 0) continue;
        queries.score(keys, block_scores_);
        queries.modify({first, first + keys.count}, block_scores_);
        queries.softmax_step(keys.count, block_scores_);
        queries.accumulate(values, block_scores_);
      }
    }
    for (int i = 0; i < strips_; ++i) {
      strip(i).normalise_output();
      strip(i).store_output(key_staging_);
      strip(i).store_log_sum_exp();
    }
  }

  void math_scores(float* scores) {
    for (int i = 0; i < strips_; ++i) strip(i).load_queries(key_staging_);
    for (int first = 0; first < problem_.keys; first += kBlockKeys) {
      const KeyBlock keys = block(problem_.key_source(), first, problem_.keys, key_staging_);
      for (int i = 0; i < strips_; ++i) strip(i).score(keys, scores + offset(i, first));
    }
  }

  void math_softmax(float* scores) {
    for (int i = 0; i < strips_; ++i) {
      Strip<kVectors> queries = strip(i);
      queries.reset();
      queries.modify({0, problem_.keys}, scores + offset(i, 0));
      queries.softmax_step(problem_.keys, scores + offset(i, 0));
      queries.normalise(problem_.keys, scores + offset(i, 0));
      queries.store_log_sum_exp();
    }
  }

  void math_output(const float* weights) {
    for (int i = 0; i < strips_; ++i) strip(i).reset();
    for (int first = 0; first < problem_.keys; first += kBlockKeys) {
      const KeyBlock values = block(problem_.value_source(), first, problem_.keys, value_staging_);
      for (int i = 0; i < strips_; ++i) strip(i).accumulate(values, weights + offset(i, first));
    }
    for (int i = 0; i < strips_; ++i) strip(i).store_output(key_staging_);
  }

 private:
  [[nodiscard]] Strip<kVectors> strip(int index) const { return {problem_, rows_, index, strip_memory_}; }
  [[nodiscard]] Index offset(int strip_index, int key) const {
    return (Index{strip_index} * problem_.keys + key) * kWidth;
  }

  [[nodiscard]] KeyBlock block(const KeyValueSource& source, int first, int end, float* staging) const {
    return load_block(problem_, source, rows_, {first, std::min(first + kBlockKeys, end)}, staging);
  }

  const Problem& problem_;
  RowRange rows_;
  int strips_;
  float* block_scores_;
  float* key_staging_;
  float* value_staging_;
  float* strip_memory_;
};

template <Index kVectors>
void run_flash(const Problem& problem, const RowRange& rows, float* scratch) {
  CpuTask<kVectors>(problem, rows, scratch).flash();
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

}  // namespace fullwarp::attn
#endif
