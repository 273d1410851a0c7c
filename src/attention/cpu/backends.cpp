#include "attention/cpu/backends.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <vector>

#include "attention/cpu/kernels.hpp"
#include "attention/slice.hpp"
#include "base/allocation.hpp"
#include "base/arithmetic.hpp"
#include "device/cpu/parallel.hpp"
#include "tensor/convert.hpp"

namespace fullwarp::attn {
namespace {

// A taller task reads, and converts, each block of keys for more queries; more tasks balance better.
constexpr int kFewestTaskRows = 64;
constexpr int kMostTaskRows = 256;
constexpr std::int64_t kTasksWantedForEachThread = 16;
// The last so many tasks of each thread are ordered by their length, across heads.
constexpr std::int64_t kMixedTasksForEachThread = 4;
// A split costs a merge, so it must bring enough keys to repay that.
constexpr int kFewestKeysForThread = 1024;
// Beside its output, a split leaves each row's maximum and sum.
constexpr int kSplitTotals = 2;

/// Cuts a problem into row ranges, and gives each thread its scratch.
class CpuTaskList {
 public:
  CpuTaskList(const Problem& problem, const CpuResources& resources, const CpuKernels& kernels,
              int splits = 1)
      : problem_(problem),
        rows_(choose_rows(problem, resources.threads)),
        threads_(static_cast<int>(std::min<std::int64_t>(resources.threads, count() * splits))),
        scratch_floats_(round_up(kernels.scratch_floats(problem.dim, std::min(rows_, problem.queries)),
                                 Allocator::kAlignment / sizeof(float))),
        scratch_(resources.allocator, scratch_floats_ * static_cast<std::size_t>(threads_) * sizeof(float)) {}

  [[nodiscard]] static std::int64_t count(const Problem& problem, int rows) {
    return std::int64_t{problem.batch} * problem.heads * ceil_div(problem.queries, rows);
  }
  [[nodiscard]] std::int64_t count() const { return count(problem_, rows_); }
  [[nodiscard]] int threads() const { return threads_; }

  /// Head after head, so that keys stay in cache; but the last heads mix, longest rows first, so that
  /// no thread starts a long causal task as the others finish.
  [[nodiscard]] RowRange range(std::int64_t index) const {
    const std::int64_t heads = std::int64_t{problem_.batch} * problem_.heads;
    const std::int64_t per_head = ceil_div(problem_.queries, rows_);
    const std::int64_t mixed_heads = std::min(heads, ceil_div(kMixedTasksForEachThread * threads_, per_head));
    const std::int64_t into_mixed = index - (heads - mixed_heads) * per_head;
    const std::int64_t head =
        into_mixed < 0 ? index / per_head : heads - mixed_heads + into_mixed % mixed_heads;
    const std::int64_t rank = into_mixed < 0 ? index % per_head : into_mixed / mixed_heads;
    const auto first = static_cast<int>((per_head - 1 - rank) * rows_);
    return {static_cast<int>(head / problem_.heads), static_cast<int>(head % problem_.heads), first,
            std::min(rows_, problem_.queries - first)};
  }

  [[nodiscard]] float* scratch(int worker) const {
    return scratch_.data<float>() + static_cast<std::size_t>(worker) * scratch_floats_;
  }

 private:
  static int choose_rows(const Problem& problem, int threads) {
    int rows = kMostTaskRows;
    while (rows > kFewestTaskRows && count(problem, rows) < kTasksWantedForEachThread * threads) rows /= 2;
    return rows;
  }

  const Problem& problem_;
  int rows_;
  int threads_;
  std::size_t scratch_floats_;
  Allocation scratch_;
};

/// Splits the keys only to give idle threads work, as in decoding.
int choose_splits(const Problem& problem, int threads) {
  const std::int64_t room = threads / CpuTaskList::count(problem, kFewestTaskRows);
  const int worthwhile = problem.visible_keys().size() / kFewestKeysForThread;
  return static_cast<int>(std::max<std::int64_t>(1, std::min<std::int64_t>(room, worthwhile)));
}

/// A row's output is the mean of its parts' outputs, each weighted by its share of the softmax's sum.
void merge_row(const Problem& problem, const std::vector<Problem>& parts, RowIndex row) {
  const auto maximum_of = [&](const Problem& part) { return part.log_sum_exp.row<float>(row)[0]; };
  const auto sum_of = [&](const Problem& part) { return part.log_sum_exp.row<float>(row)[1]; };
  float top = std::numeric_limits<float>::lowest();
  for (const Problem& part : parts) top = std::max(top, maximum_of(part));
  const auto share = [&](const Problem& part) {
    return sum_of(part) * std::exp((maximum_of(part) - top) * problem.transform.magnitude);
  };
  float sum = 0;
  for (const Problem& part : parts) sum += share(part);

  std::array<float, kWidestFlashHead> merged{};
  for (const Problem& part : parts) {
    const float weight = sum == 0 ? 0 : share(part) / sum;
    const float* partial = part.out.row<float>(row);
    for (int column = 0; column < problem.dim; ++column) merged[column] += weight * partial[column];
  }
  cpu::narrow(merged.data(), starting_at(problem.out, problem.out_dtype, row).data,
              {problem.out_dtype, 1, problem.dim, 0, problem.out.column_stride});
  if (problem.log_sum_exp.data != nullptr)
    *problem.log_sum_exp.row<float>(row) =
        sum == 0 ? -INFINITY : top * problem.transform.magnitude + std::log(sum);
}

void run_flash(const std::vector<Problem>& parts, const CpuResources& resources) {
  const auto splits = static_cast<int>(parts.size());
  const CpuKernels kernels = cpu_kernels(resources.isa, parts.front().queries);
  const CpuTaskList tasks(parts.front(), resources, kernels, splits);
  cpu::parallel_for(tasks.count() * splits, tasks.threads(), [&](std::int64_t index, int worker) {
    kernels.flash(parts[index % splits], tasks.range(index / splits), tasks.scratch(worker));
  });
}

}  // namespace

void flash_on_cpu(const Problem& problem, const CpuResources& resources) {
  const int splits = choose_splits(problem, resources.threads);
  if (splits == 1) {
    run_flash({problem}, resources);
    return;
  }

  const std::int64_t rows = std::int64_t{problem.batch} * problem.heads * problem.queries;
  const Allocation partials(resources.allocator,
                            checked_bytes({splits, rows, problem.dim + kSplitTotals, sizeof(float)}));
  const IndexRange keys = problem.visible_keys();
  const auto first_key = [&](std::int64_t split) {
    return keys.first + static_cast<int>(keys.size() * split / splits);
  };
  std::vector<Problem> parts;
  for (int split = 0; split < splits; ++split) {
    Problem& part = parts.emplace_back(slice_keys(problem, {first_key(split), first_key(split + 1)}));
    float* memory = partials.data<float>() + split * rows * (problem.dim + kSplitTotals);
    part.out_dtype = DType::fp32;
    part.out = packed_output(problem, memory, problem.dim);
    part.log_sum_exp = packed_output(problem, memory + rows * problem.dim, kSplitTotals);
    part.is_key_split = true;
  }
  run_flash(parts, resources);
  cpu::parallel_for(
      std::int64_t{problem.batch} * problem.heads, resources.threads, [&](std::int64_t index, int) {
        const Sequence sequence = problem.sequence(static_cast<int>(index / problem.heads));
        for (int row = 0; row < sequence.queries; ++row) {
          merge_row(problem, parts, sequence.query_row(static_cast<int>(index % problem.heads), row));
        }
      });
}

void backward_on_cpu(const BackwardProblem&, const CpuResources&) { throw Unsupported("NOT WRITTEN YET"); }

void math_on_cpu(const Problem& problem, const CpuResources& resources) {
  const CpuKernels kernels = cpu_kernels(resources.isa, problem.queries);
  const std::int64_t padded_rows = round_up(problem.queries, kernels.strip_rows);
  const Allocation scores(resources.allocator, checked_bytes({problem.batch, problem.heads, padded_rows,
                                                              problem.keys, sizeof(float)}));
  const CpuTaskList tasks(problem, resources, kernels);
  for (const auto pass : {kernels.math_scores, kernels.math_softmax, kernels.math_output}) {
    cpu::parallel_for(tasks.count(), tasks.threads(), [&](std::int64_t index, int worker) {
      const RowRange rows = tasks.range(index);
      const std::int64_t first_row =
          (std::int64_t{rows.batch} * problem.heads + rows.head) * padded_rows + rows.first;
      pass(problem, rows, scores.data<float>() + first_row * problem.keys, tasks.scratch(worker));
    });
  }
}

}  // namespace fullwarp::attn
