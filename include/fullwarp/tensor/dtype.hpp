#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace fullwarp {

/// An element type: DLPack's type code, and a width in bits. It can be a template argument.
struct DType {
  std::uint8_t code = 2;
  std::uint8_t bits = 32;

  /// `named` also gives the complex types, and the other floats of 6 and 8 bits.
  static const DType fp4_e2m1, fp8_e4m3, fp16, bf16, fp32, fp64;
  static const DType int8, int16, int32, int64, uint8, uint16, uint32, uint64, boolean;

  /// By PyTorch's names: "float32", "bfloat16", "int64", "bool", "float8_e4m3fn". Throws `InvalidInput`.
  [[nodiscard]] static DType named(std::string_view name);
  /// PyTorch's name. Empty for a type that fullwarp does not know.
  [[nodiscard]] std::string name() const;
  /// Zero for the floats of 4 and 6 bits. Those are packed in row-major order, and must fill whole bytes.
  [[nodiscard]] constexpr std::size_t bytes() const { return bits / 8U; }

  friend constexpr bool operator==(DType, DType) = default;
};

inline constexpr DType DType::fp4_e2m1{17, 4}, DType::fp8_e4m3{10, 8}, DType::fp16{2, 16}, DType::bf16{4, 16},
    DType::fp32{2, 32}, DType::fp64{2, 64};
inline constexpr DType DType::int8{0, 8}, DType::int16{0, 16}, DType::int32{0, 32}, DType::int64{0, 64};
inline constexpr DType DType::uint8{1, 8}, DType::uint16{1, 16}, DType::uint32{1, 32}, DType::uint64{1, 64};
inline constexpr DType DType::boolean{6, 8};

}  // namespace fullwarp
