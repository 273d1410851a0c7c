#pragma once

#include <cmath>
#include <cstdint>

#include "base/host_device.hpp"
#include "fullwarp/core/device.hpp"
#include "fullwarp/tensor/dtype.hpp"

// `fullwarp::attention` is the public function, so this part's namespace is `attn`.
namespace fullwarp::attn {

inline constexpr int kWidestFlashHead = 256;

/// A B,H,N,D tensor whose sizes the problem holds. Strides count elements.
template <class Void>
struct Operand {
  Void* data = nullptr;
  std::int64_t batch_stride = 0;
  std::int64_t head_stride = 0;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;

  template <class T>
  [[nodiscard]] FULLWARP_HOST_DEVICE T* row(std::int64_t batch, std::int64_t head, std::int64_t index) const {
    return static_cast<T*>(data) + batch * batch_stride + head * head_stride + index * row_stride;
  }
};

using Input = Operand<const void>;
using Output = Operand<void>;

/// A checked attention call, as plain data that kernels can take.
struct Problem {
  DType dtype = DType::fp32;
  /// `math` can also write fp32 from narrower inputs, to serve as a reference.
  DType out_dtype = DType::fp32;
  Device device;
  int batch = 0;
  int heads = 0;
  int kv_heads = 0;
  int queries = 0;
  int keys = 0;
  int dim = 0;
  /// Query `i` sees keys up to `i + diagonal`. With no mask it is `keys`.
  int diagonal = 0;
  float scale = 1;
  Input q, k, v;
  Output out;
  /// Null unless asked for.
  Output log_sum_exp;
  /// For one part of the keys, on the CPU: `log_sum_exp` then gets each row's maximum and sum, side by side.
  /// Beside a huge maximum, the logarithm would lose the sum.
  bool is_key_split = false;

  /// What the CPU's scores are multiplied by, once they have the scale's sign.
  [[nodiscard]] float scale_magnitude() const { return scale == 0 ? 1 : std::abs(scale); }

  [[nodiscard]] FULLWARP_HOST_DEVICE int group() const { return heads / kv_heads; }
  [[nodiscard]] FULLWARP_HOST_DEVICE bool masked() const { return diagonal < keys - 1; }

  /// How many keys `query` sees; they are always the first ones.
  [[nodiscard]] FULLWARP_HOST_DEVICE int visible_keys(int query) const {
    const int count = query + diagonal + 1;
    if (count < 0) return 0;
    return count < keys ? count : keys;
  }
};

}  // namespace fullwarp::attn
