#pragma once

#include <atomic>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "attention/cpu/rows.hpp"
#include "attention/problem.hpp"
#include "device/cpu/isa.hpp"

namespace fullwarp::attn {

/// One of `count` equal parts of the keys that a task's queries see.
struct KeyPart {
  int index = 0;
  int count = 1;

  [[nodiscard]] IndexRange of(IndexRange keys) const {
    const auto start = [&](std::int64_t part) {
      return keys.first + static_cast<int>(keys.size() * part / count);
    };
    return {start(index), start(index + 1)};
  }
};

/// A row's softmax, from the maximum and the sum over its keys, and its head's sink if there is one.
[[nodiscard]] inline WithSink finished_softmax(const ScoreTransform& transform, int head, float maximum,
                                               float sum) {
  return WithSink::of(sum == 0 ? -INFINITY : maximum * transform.magnitude + std::log(sum),
                      transform.sinks != nullptr ? transform.sinks[head] : -INFINITY);
}

/// The CPU's forward kernels for one instruction set and one strip width. A strip is as many queries as a
/// product takes at once; `scores` holds keys x `strip_rows` floats for each strip of the range.
struct CpuKernels {
  int strip_rows;
  std::size_t (*scratch_floats)(const Problem&, int rows);
  void (*flash)(const Problem&, const RowRange&, KeyPart, float* scratch);
  void (*math_scores)(const Problem&, const RowRange&, float* scores, float* scratch);
  void (*math_softmax)(const Problem&, const RowRange&, float* scores, float* scratch);
  void (*math_output)(const Problem&, const RowRange&, float* scores, float* scratch);
};

/// Few queries get strips of one vector, so that most lanes are not padding. More queries never need less
/// scratch.
[[nodiscard]] CpuKernels cpu_kernels(cpu::Isa isa, int queries);

/// What the backward pass keeps for each query, in fp32.
struct QuerySums {
  /// The product of the output with its gradient, less the gradient of the log-sum-exp.
  OutputOperand delta;
  /// The gradient of q so far. Each row is contiguous, and a whole number of vectors.
  OutputOperand d_q;
};

/// Some keys of one key/value head of one sequence: one thread's task in the backward pass.
struct KeyTask {
  int sequence = 0;
  int kv_head = 0;
  IndexRange keys;
  /// For each head of the group: to how many queries, counted from the last, this task has finished adding.
  std::atomic<int>* progress = nullptr;
  /// That of the task with the keys just before these, which must have started. Null if there is none.
  const std::atomic<int>* earlier_progress = nullptr;
};

struct CpuBackwardKernels {
  int lanes;
  /// All tasks of a head but its last must have a multiple of this many keys.
  int strip_keys;
  std::size_t (*scratch_floats)(const Problem&, int keys);
  /// Sets `delta`, and clears `d_q`.
  void (*start_sums)(const BackwardProblem&, const QuerySums&, const RowRange&);
  /// Writes the gradients of these keys and values, and adds to `d_q`.
  void (*differentiate)(const BackwardProblem&, const QuerySums&, const KeyTask&, float* scratch);
};

[[nodiscard]] CpuBackwardKernels cpu_backward_kernels(cpu::Isa isa);

}  // namespace fullwarp::attn
