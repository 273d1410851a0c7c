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
[[nodiscard]] Operand<Void> starting_at(Operand<Void> tensor, DType dtype, RowIndex first) {
  using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
  if (tensor.data == nullptr) return tensor;
  const std::int64_t offset =
      first.batch * tensor.batch_stride + first.head * tensor.head_stride + first.row * tensor.row_stride;
  tensor.data = static_cast<Byte*>(tensor.data) + offset * size_of(dtype);
  return tensor;
}

/// A packed tensor with `columns` for each of the problem's queries.
[[nodiscard]] OutputOperand packed_output(const Problem& problem, void* data, std::int64_t columns);

/// Attention to these keys alone, in a dense batch.
[[nodiscard]] Problem slice_keys(Problem problem, IndexRange keys);

/// Queries `first` up to `end` of one head, in a dense batch.
[[nodiscard]] Problem slice_queries(Problem problem, int batch, int head, int first, int end);

/// With one query, the heads of a group become the rows of one head, so its keys are read once for all
/// of them. A problem that cannot be folded is returned as it is.
[[nodiscard]] Problem fold_single_query(Problem problem);

}  // namespace fullwarp::attn
