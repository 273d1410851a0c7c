#include <algorithm>
#include <array>
#include <vector>

#include "base/names.hpp"
#include "link/layout.hpp"

namespace fullwarp::link {
namespace {

struct Spelling {
  ElementType value;
  std::string_view name, safetensors{};
};

/// The codes are DLPack's.
constexpr auto kSpellings = std::to_array<Spelling>({
    {{2, 32}, "float32", "F32"},
    {{2, 16}, "float16", "F16"},
    {{4, 16}, "bfloat16", "BF16"},
    {{2, 64}, "float64", "F64"},
    {{1, 8}, "uint8", "U8"},
    {{1, 16}, "uint16", "U16"},
    {{1, 32}, "uint32", "U32"},
    {{1, 64}, "uint64", "U64"},
    {{0, 8}, "int8", "I8"},
    {{0, 16}, "int16", "I16"},
    {{0, 32}, "int32", "I32"},
    {{0, 64}, "int64", "I64"},
    {{6, 8}, "bool", "BOOL"},
    {{5, 32}, "complex32"},
    {{5, 64}, "complex64", "C64"},
    {{5, 128}, "complex128"},
    {{10, 8}, "float8_e4m3fn", "F8_E4M3"},
    {{11, 8}, "float8_e4m3fnuz", "F8_E4M3FNUZ"},
    {{12, 8}, "float8_e5m2", "F8_E5M2"},
    {{13, 8}, "float8_e5m2fnuz", "F8_E5M2FNUZ"},
    {{14, 8}, "float8_e8m0fnu", "F8_E8M0"},
    {{2, 32}, "fp32"},
    {{2, 16}, "fp16"},
    {{4, 16}, "bf16"},
});

}  // namespace

ElementType ElementType::named(std::string_view name) { return value_in(kSpellings, "dtype", name); }
std::string ElementType::name() const { return name_in(kSpellings, *this); }

bool can_be_sent(ElementType type) {
  // For each code, a bit for each width in bytes: this is asked several times for each message.
  static constexpr auto kWidths = [] {
    std::array<std::uint32_t, 256> widths{};
    for (const Spelling& spelling : kSpellings) widths[spelling.value.code] |= 1U << spelling.value.bits / 8;
    return widths;
  }();
  return type.bits % 8 == 0 && (kWidths[type.code] >> type.bits / 8 & 1U) != 0;
}

std::string_view safetensors_name(ElementType type) {
  const auto* found = std::ranges::find(kSpellings, type, &Spelling::value);
  return found == kSpellings.end() ? "" : found->safetensors;
}

std::optional<ElementType> from_safetensors_name(std::string_view name) {
  const auto* found = std::ranges::find(kSpellings, name, &Spelling::safetensors);
  return found == kSpellings.end() || name.empty() ? std::nullopt : std::optional(found->value);
}

}  // namespace fullwarp::link
