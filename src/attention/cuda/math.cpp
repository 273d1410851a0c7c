#include <algorithm>

#include "attention/cuda/backends.hpp"
#include "attention/cuda/kernels.hpp"
#include "attention/cuda/sequences.hpp"
#include "base/allocation.hpp"
#include "base/arithmetic.hpp"
#include "base/units.hpp"
#include "device/gpu/blas.hpp"

namespace fullwarp::attn {
namespace {

// Lets cuBLAS split the depth of a product with few rows, as in decoding.
constexpr std::size_t kBlasWorkspace = kMiB;

Allocation allocate_packed(const PackedShape& shape, Stream stream, Allocator& allocator) {
  return {allocator, checked_bytes({shape.batch, shape.heads, shape.rows, shape.columns, sizeof(float)}),
          stream};
}

template <class... Arguments>
void launch_on_rows(const gpu::Kernel& kernel, const PackedShape& shape, Stream stream,
                    const Arguments&... arguments) {
  const std::int64_t rows = std::int64_t{shape.batch} * shape.heads * shape.rows;
  if (rows > 0) gpu::launch(kernel, ceil_div<std::int64_t>(rows, kernel.threads / 32), stream, arguments...);
}

}  // namespace

void math_on_gpu(const Problem& problem, Stream stream, Allocator& allocator) {
  if (problem.keys == 0) {
    write_empty_rows_on_gpu(problem, stream);
    return;
  }
  const auto query_shape = [&](int columns) {
    return PackedShape{problem.batch, problem.heads, problem.queries, columns};
  };
  const auto key_shape = [&](int columns) {
    return PackedShape{problem.batch, problem.kv_heads, problem.keys, columns};
  };
  const int widest = std::max(problem.dim, problem.value_dim);
  const PackedShape score_shape{problem.batch, problem.heads, problem.queries, problem.keys};
  // Each of the last two is used twice: queries, then the output; keys, then the values.
  const Allocation scores = allocate_packed(score_shape, stream, allocator);
  const Allocation by_query = allocate_packed(query_shape(widest), stream, allocator);
  const Allocation by_key = allocate_packed(key_shape(widest), stream, allocator);
  const auto widen = [&](const InputOperand& from, const Allocation& to, const PackedShape& shape) {
    launch_on_rows(widen_kernel(problem.dtype), shape, stream, from, to.data<float>(), shape);
  };
  // The query heads of a group lie one after another, so they are the rows of one product.
  const auto multiply = [&](gpu::MatrixProduct product) {
    product.batch = std::int64_t{problem.batch} * problem.kv_heads;
    product.rows = std::int64_t{problem.group()} * problem.queries;
    product.right = by_key.data();
    product.workspace_bytes = kBlasWorkspace;
    gpu::multiply(product, stream, allocator);
  };

  widen(problem.q, by_query, query_shape(problem.dim));
  widen(problem.k, by_key, key_shape(problem.dim));
  multiply({.columns = problem.keys,
            .depth = problem.dim,
            .left = by_query.data(),
            .result = scores.data(),
            .right_transposed = true,
            .scale = problem.transform.scale()});
  launch_on_rows(softmax_kernel(problem.transform.is_capped), score_shape, stream, problem,
                 scores.data<float>());
  widen(problem.v, by_key, key_shape(problem.value_dim));
  // A weight of zero would not cancel a NaN in the padding.
  const std::int64_t head_stride = std::int64_t{problem.keys} * problem.value_dim;
  const OutputOperand values{by_key.data(), problem.kv_heads * head_stride, head_stride, problem.value_dim,
                             1};
  write_padding(problem,
                {{.tensor = values, .dtype = DType::fp32, .columns = problem.value_dim, .of_keys = true}},
                stream);
  multiply({.columns = problem.value_dim,
            .depth = problem.keys,
            .left = scores.data(),
            .result = by_query.data()});
  const PackedShape out_shape = query_shape(problem.value_dim);
  launch_on_rows(narrow_kernel(problem.out_dtype), out_shape, stream, by_query.data<const float>(),
                 problem.out, out_shape);
  write_output_padding(problem, stream);
}

}  // namespace fullwarp::attn
