#pragma once

#include <cstdint>

#include "base/host_device.hpp"

namespace fullwarp::attn {

/// One row of a B,H,N,D tensor.
struct RowIndex {
  int batch = 0;
  int head = 0;
  int row = 0;
};

/// A B,H,N,D tensor whose sizes the problem holds. Strides count elements.
template <class Void>
struct Operand {
  Void* data = nullptr;
  std::int64_t batch_stride = 0;
  std::int64_t head_stride = 0;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;

  template <class T>
  [[nodiscard]] FULLWARP_HOST_DEVICE T* row(RowIndex index) const {
    return static_cast<T*>(data) + index.batch * batch_stride + index.head * head_stride +
           index.row * row_stride;
  }
};

using InputOperand = Operand<const void>;
using OutputOperand = Operand<void>;

}  // namespace fullwarp::attn
