#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/names.hpp"
#include "fullwarp/tensor/dtype.hpp"

namespace fullwarp {

[[nodiscard]] constexpr std::int64_t size_of(DType dtype) { return dtype.bits / 8; }

/// Whether the table of names has it.
[[nodiscard]] bool is_known(DType dtype);
/// Its elements are narrower than a byte, and packed.
[[nodiscard]] constexpr bool is_sub_byte(DType dtype) { return dtype.bits < 8; }
[[nodiscard]] constexpr std::size_t alignment_of(DType dtype) {
  return is_sub_byte(dtype) ? 1 : dtype.bytes();
}

/// Our name, as records and messages spell it: "fp16", "int64".
[[nodiscard]] std::string name_of(DType dtype);

/// Every spelling that a user may type for one of these, with our name first.
[[nodiscard]] std::vector<Named<DType>> spellings_of(std::span<const DType> dtypes);

/// Empty if safetensors lacks the type.
[[nodiscard]] std::string_view safetensors_name(DType dtype);
[[nodiscard]] std::optional<DType> from_safetensors_name(std::string_view name);
/// Takes "f4", without the byte order.
[[nodiscard]] std::optional<DType> from_npy_name(std::string_view name);

/// The types that fullwarp converts and computes with. It only stores and sends the others.
[[nodiscard]] constexpr bool is_compute_type(DType dtype) {
  return dtype == DType::fp16 || dtype == DType::bf16 || dtype == DType::fp32;
}

[[noreturn]] void refuse_dtype(DType dtype, std::string_view what);

/// Throws `Unsupported` for any other type. `what` names the tensor.
inline void require_compute_type(DType dtype, std::string_view what) {
  if (!is_compute_type(dtype)) refuse_dtype(dtype, what);
}

/// Reads the name of a compute type. Throws `InvalidInput`.
[[nodiscard]] DType parse_dtype(std::string_view text);

/// The largest relative error of one rounding, in a compute type.
[[nodiscard]] double unit_roundoff(DType dtype);

}  // namespace fullwarp
