#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "attention/problem.hpp"
#include "tensor/dtype.hpp"

// Other views of a problem. None copies data.
namespace fullwarp::attn {

/// The same tensor, starting further in.
template <class Void>
[[nodiscard]] Operand<Void> advanced(Operand<Void> tensor, DType dtype, std::int64_t batch, std::int64_t head,
                                     std::int64_t row) {
  using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
  if (tensor.data == nullptr) return tensor;
  const std::int64_t offset =
      batch * tensor.batch_stride + head * tensor.head_stride + row * tensor.row_stride;
  tensor.data = static_cast<Byte*>(tensor.data) + offset * size_of(dtype);
  return tensor;
}

/// A packed tensor with `columns` for each of the problem's queries.
[[nodiscard]] Output packed_output(const Problem& problem, void* data, std::int64_t columns);

/// Attention to keys `first` up to `end` alone.
[[nodiscard]] Problem slice_keys(Problem problem, int first, int end);

/// Queries `first` up to `end` of one head.
[[nodiscard]] Problem slice_queries(Problem problem, int batch, int head, int first, int end);

/// With one query, the heads of a group become the rows of one head, so its keys are read once for all
/// of them. Any other problem is returned as it is.
[[nodiscard]] Problem fold_single_query(Problem problem);

}  // namespace fullwarp::attn
