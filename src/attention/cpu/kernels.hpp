#pragma once

#include <cstddef>
#include <cstdint>

#include "attention/problem.hpp"
#include "device/cpu/isa.hpp"

namespace fullwarp::attn {

/// Some query rows of one head: one thread's task.
struct RowRange {
  int batch = 0;
  int head = 0;
  int first = 0;
  int count = 0;

  [[nodiscard]] IndexRange queries() const { return {first, first + count}; }
};

/// The CPU kernels for one instruction set and one strip width. A strip is as many queries as a product
/// takes at once; `scores` holds keys x `strip_rows` floats for each strip of the range.
struct CpuKernels {
  int strip_rows;
  std::size_t (*scratch_floats)(int dim, int rows);
  void (*flash)(const Problem&, const RowRange&, float* scratch);
  void (*math_scores)(const Problem&, const RowRange&, float* scores, float* scratch);
  void (*math_softmax)(const Problem&, const RowRange&, float* scores, float* scratch);
  void (*math_output)(const Problem&, const RowRange&, float* scores, float* scratch);
};

/// Few queries get strips of one vector, so that most lanes are not padding.
[[nodiscard]] CpuKernels cpu_kernels(cpu::Isa isa, int queries);

}  // namespace fullwarp::attn
