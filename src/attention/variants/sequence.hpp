#pragma once

#include "attention/index_range.hpp"
#include "attention/operand.hpp"

namespace fullwarp::attn {

/// Where a sequence lies: the lengths of one batch entry, and its rows in the tensors.
/// The batch is dense, so entry `i` is index `i` of the first axis, and all have the same lengths.
struct Sequence {
  int batch = 0;
  int queries = 0;
  int keys = 0;

  /// Up to `count` queries from `first`: those that exist.
  [[nodiscard]] FULLWARP_HOST_DEVICE IndexRange queries_from(int first, int count) const {
    const int end = first + count;
    return {first, end < queries ? end : queries};
  }

  /// In the queries, the output and the log-sum-exp.
  [[nodiscard]] FULLWARP_HOST_DEVICE RowIndex query_row(int head, int query) const {
    return {batch, head, query};
  }
  /// In the keys and the values.
  [[nodiscard]] FULLWARP_HOST_DEVICE RowIndex key_row(int kv_head, int key) const {
    return {batch, kv_head, key};
  }
};

}  // namespace fullwarp::attn
