#include "attention/slice.hpp"

namespace fullwarp::attn {

Output packed_output(const Problem& problem, void* data, std::int64_t columns) {
  const std::int64_t head_stride = problem.queries * columns;
  return {data, problem.heads * head_stride, head_stride, columns, 1};
}

Problem slice_keys(Problem problem, int first, int end) {
  problem.k = advanced(problem.k, problem.dtype, 0, 0, first);
  problem.v = advanced(problem.v, problem.dtype, 0, 0, first);
  problem.keys = end - first;
  problem.diagonal -= first;
  return problem;
}

Problem slice_queries(Problem problem, int batch, int head, int first, int end) {
  problem.q = advanced(problem.q, problem.dtype, batch, head, first);
  problem.out = advanced(problem.out, problem.out_dtype, batch, head, first);
  problem.log_sum_exp = advanced(problem.log_sum_exp, DType::fp32, batch, head, first);
  problem.k = advanced(problem.k, problem.dtype, batch, head / problem.group(), 0);
  problem.v = advanced(problem.v, problem.dtype, batch, head / problem.group(), 0);
  problem.batch = problem.heads = problem.kv_heads = 1;
  problem.queries = end - first;
  problem.diagonal += first;
  return problem;
}

Problem fold_single_query(Problem problem) {
  if (problem.queries != 1) return problem;
  const int group = problem.group();
  const auto fold = [&](auto& tensor) {
    tensor.row_stride = tensor.head_stride;
    tensor.head_stride *= group;
  };
  fold(problem.q);
  fold(problem.out);
  fold(problem.log_sum_exp);
  problem.keys = problem.visible_keys(0);
  problem.diagonal = problem.keys;
  problem.queries = group;
  problem.heads = problem.kv_heads;
  return problem;
}

}  // namespace fullwarp::attn
