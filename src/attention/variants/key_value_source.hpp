#pragma once

#include "attention/operand.hpp"
#include "attention/variants/sequence.hpp"
#include "fullwarp/tensor/dtype.hpp"

namespace fullwarp::attn {

/// Where keys, or values, come from: a tensor in which the rows of a head lie one stride apart.
struct KeyValueSource {
  /// Rows of `tensor` that one copy can read.
  struct Rows {
    const InputOperand& tensor;
    RowIndex first;
    /// How many exist from `first` on.
    int count;
  };

  const InputOperand& tensor;
  DType dtype;

  [[nodiscard]] FULLWARP_HOST_DEVICE Rows rows_from(const Sequence& sequence, int kv_head, int key) const {
    return {tensor, sequence.key_row(kv_head, key), sequence.keys - key};
  }
};

}  // namespace fullwarp::attn
