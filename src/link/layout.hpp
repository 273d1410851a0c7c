#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "fullwarp/link/tensor.hpp"

// Where a tensor's elements lie. Each function throws `InvalidInput` for a tensor that is not valid.
namespace fullwarp::link {

/// Bytes from `data` to the first that it uses, and to just past the last. Both are 0 if it is empty.
struct Reach {
  std::int64_t low = 0, high = 0;
};

[[nodiscard]] Extents strides_of(const Tensor& tensor);
[[nodiscard]] Reach reach_of(const Tensor& tensor);

/// Whether its elements fill `bytes()` from `data`, in any order of the axes.
[[nodiscard]] bool is_dense(const Tensor& tensor);
[[nodiscard]] bool is_row_major(const Tensor& tensor);

/// Writes a tensor on the CPU in row-major order.
void gather(const Tensor& from, std::byte* to);

/// Copies into packed memory on any device, in stream order. A dense tensor keeps its strides, and `to`
/// gets them. Memory on the CPU is complete on return.
void copy_into(Tensor& to, const Tensor& from, Stream stream);

[[nodiscard]] bool can_be_sent(ElementType type);

/// Empty where the format has none.
[[nodiscard]] std::string_view safetensors_name(ElementType type);
[[nodiscard]] std::optional<ElementType> from_safetensors_name(std::string_view name);

}  // namespace fullwarp::link
