#include "attention/cuda/backends.hpp"
#include "attention/cuda/kernels.hpp"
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
  if (problem.keys == 0) return write_empty_rows_on_gpu(problem, stream);
  const PackedShape query_shape{problem.batch, problem.heads, problem.queries, problem.dim};
  const PackedShape key_shape{problem.batch, problem.kv_heads, problem.keys, problem.dim};
  const PackedShape score_shape{problem.batch, problem.heads, problem.queries, problem.keys};
  // Each of the last two is used twice: queries, then the output; keys, then the values.
  const Allocation scores = allocate_packed(score_shape, stream, allocator);
  const Allocation by_query = allocate_packed(query_shape, stream, allocator);
  const Allocation by_key = allocate_packed(key_shape, stream, allocator);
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

  widen(problem.q, by_query, query_shape);
  widen(problem.k, by_key, key_shape);
  multiply({.columns = problem.keys,
            .depth = problem.dim,
            .left = by_query.data(),
            .result = scores.data(),
            .right_transposed = true,
            .scale = problem.transform.scale()});
  launch_on_rows(softmax_kernel(), score_shape, stream, problem, scores.data<float>());
  widen(problem.v, by_key, key_shape);
  multiply({.columns = problem.dim, .depth = problem.keys, .left = scores.data(), .result = by_query.data()});
  launch_on_rows(narrow_kernel(problem.out_dtype), query_shape, stream, by_query.data<const float>(),
                 problem.out, query_shape);
}

}  // namespace fullwarp::attn
