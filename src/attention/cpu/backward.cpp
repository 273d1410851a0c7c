// The backward pass on the CPU. A task owns some keys, so it sums their gradients alone. The gradient of a
// query gathers from many tasks, which add to it in the order of their keys. So the bits depend neither on
// timing nor on the count of threads.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <vector>

#include "attention/cpu/backends.hpp"
#include "attention/cpu/kernels.hpp"
#include "attention/cpu/rows.hpp"
#include "attention/slice.hpp"
#include "base/allocation.hpp"
#include "base/arithmetic.hpp"
#include "device/cpu/parallel.hpp"

namespace fullwarp::attn {
namespace {

// A wider task reads, and converts, each block of queries for more keys, but its state must stay in L2.
constexpr int kMostTaskKeys = 256;
constexpr std::int64_t kKeyTasksWantedForEachThread = 8;

/// Cuts the keys in use into tasks, in the order in which threads should take them.
class KeyTasks {
 public:
  KeyTasks(const Problem& problem, int strip_keys, int threads) {
    while (most_keys_ > strip_keys && count(problem) < kKeyTasksWantedForEachThread * threads)
      most_keys_ /= 2;
    if (count(problem) == 0) return;
    progress_ = std::vector<std::atomic<int>>(count(problem) * problem.group());

    // As many heads as there are threads advance together, so that a task seldom waits for an earlier one.
    std::int64_t heads = 0;
    std::int64_t sorted = 0;
    const auto interleave = [&] {
      std::ranges::stable_sort(tasks_.begin() + sorted, tasks_.end(), {},
                               [](const KeyTask& task) { return task.keys.first; });
      sorted = std::ssize(tasks_);
    };
    for (const int sequence : largest_sequences_first(problem)) {
      for (int kv_head = 0; kv_head < problem.kv_heads; ++kv_head) {
        add_head(problem, sequence, kv_head);
        if (++heads % threads == 0) interleave();
      }
    }
    interleave();
  }

  [[nodiscard]] const std::vector<KeyTask>& all() const { return tasks_; }
  [[nodiscard]] int most_keys() const { return most_keys_; }

 private:
  [[nodiscard]] std::int64_t count(const Problem& problem) const {
    std::int64_t in_head = 0;
    for (int index = 0; index < problem.sequences(); ++index)
      in_head += ceil_div(keys_in_use(problem, problem.sequence(index)).size(), most_keys_);
    return in_head * problem.kv_heads;
  }

  void add_head(const Problem& problem, int sequence, int kv_head) {
    const IndexRange keys = keys_in_use(problem, problem.sequence(sequence));
    const std::atomic<int>* earlier = nullptr;
    for (int first = keys.first; first < keys.end; first += most_keys_) {
      std::atomic<int>* progress = progress_.data() + std::ssize(tasks_) * problem.group();
      tasks_.push_back(
          {sequence, kv_head, {first, std::min(first + most_keys_, keys.end)}, progress, earlier});
      earlier = progress;
    }
  }

  int most_keys_ = kMostTaskKeys;
  std::vector<std::atomic<int>> progress_;
  std::vector<KeyTask> tasks_;
};

float sink_gradient(const Problem& problem, const QuerySums& sums, int head) {
  const float sink = problem.transform.sinks[head];
  if (sink == -INFINITY) return 0;
  double gradient = 0;
  for (int index = 0; index < problem.sequences(); ++index) {
    const Sequence sequence = problem.sequence(index);
    for (int query = 0; query < sequence.queries; ++query) {
      const RowIndex row = sequence.query_row(head, query);
      gradient -= std::exp(sink - *problem.log_sum_exp.row<float>(row)) * *sums.delta.row<float>(row);
    }
  }
  return static_cast<float>(gradient);
}

void store_query_gradients(const BackwardProblem& problem, const QuerySums& sums, const RowRange& rows) {
  const Sequence sequence = problem.forward.sequence(rows.sequence);
  const RowWriter d_q{problem.d_q, problem.forward.dtype, problem.forward.dim};
  for (int query = rows.first; query < rows.first + rows.count; ++query) {
    const RowIndex row = sequence.query_row(rows.head, query);
    d_q.write(row, 1, sums.d_q.row<float>(row));
  }
}

void write_zero_gradients(const BackwardProblem& problem, int threads) {
  const Problem& forward = problem.forward;
  fill_query_padding(forward, {problem.d_q, forward.dtype, forward.dim}, 0, threads);
  fill_unseen_keys(forward, {problem.d_k, forward.dtype, forward.dim}, 0, threads);
  fill_unseen_keys(forward, {problem.d_v, forward.dtype, forward.value_dim}, 0, threads);
}

}  // namespace

void backward_on_cpu(const BackwardProblem& problem, const CpuResources& resources) {
  const Problem& forward = problem.forward;
  const int threads = resources.threads;
  const CpuBackwardKernels kernels = cpu_backward_kernels(resources.isa);
  const QueryTasks query_tasks(forward, threads);
  const KeyTasks key_tasks(forward, kernels.strip_keys, threads);

  const int padded_dim = round_up(forward.dim, kernels.lanes);
  const bool sums_in_place =
      forward.dtype == DType::fp32 && problem.d_q.column_stride == 1 && padded_dim == forward.dim;
  const std::int64_t rows = std::int64_t{forward.batch} * forward.heads * forward.queries;
  const Allocation delta(resources.allocator, checked_bytes({rows, sizeof(float)}));
  const Allocation d_q(resources.allocator,
                       sums_in_place ? 0 : checked_bytes({rows, padded_dim, sizeof(float)}));
  const QuerySums sums{packed_output(forward, delta.data(), 1),
                       sums_in_place ? problem.d_q : packed_output(forward, d_q.data(), padded_dim)};
  const ThreadScratch scratch(resources.allocator, threads, std::ssize(key_tasks.all()),
                              kernels.scratch_floats(forward, std::min(key_tasks.most_keys(), forward.keys)));

  write_zero_gradients(problem, threads);
  cpu::parallel_for(query_tasks.count(), threads,
                    [&](std::int64_t index, int) { kernels.start_sums(problem, sums, query_tasks[index]); });
  // Tasks start in order, and each waits only for an earlier one, so they cannot deadlock.
  cpu::parallel_for(std::ssize(key_tasks.all()), threads, [&](std::int64_t index, int worker) {
    kernels.differentiate(problem, sums, key_tasks.all()[index], scratch.of(worker));
  });
  if (!sums_in_place) {
    cpu::parallel_for(query_tasks.count(), threads, [&](std::int64_t index, int) {
      store_query_gradients(problem, sums, query_tasks[index]);
    });
  }
  if (problem.d_sinks != nullptr) {
    cpu::parallel_for(forward.heads, threads, [&](std::int64_t head, int) {
      problem.d_sinks[head] = sink_gradient(forward, sums, static_cast<int>(head));
    });
  }
}

}  // namespace fullwarp::attn
