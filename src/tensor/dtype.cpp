#include "tensor/dtype.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "fullwarp/core/error.hpp"

namespace fullwarp {
namespace {

/// A name is empty where that format lacks the type.
struct DTypeNames {
  DType dtype;
  std::string_view ours, pytorch, safetensors{}, npy{};
};

constexpr auto kDTypeNames = std::to_array<DTypeNames>({
    {DType::fp32, "fp32", "float32", "F32", "f4"},
    {DType::fp16, "fp16", "float16", "F16", "f2"},
    {DType::bf16, "bf16", "bfloat16", "BF16"},
    {DType::fp64, "fp64", "float64", "F64", "f8"},
    {DType::uint8, "uint8", "uint8", "U8", "u1"},
    {DType::uint16, "uint16", "uint16", "U16", "u2"},
    {DType::uint32, "uint32", "uint32", "U32", "u4"},
    {DType::uint64, "uint64", "uint64", "U64", "u8"},
    {DType::int8, "int8", "int8", "I8", "i1"},
    {DType::int16, "int16", "int16", "I16", "i2"},
    {DType::int32, "int32", "int32", "I32", "i4"},
    {DType::int64, "int64", "int64", "I64", "i8"},
    {DType::boolean, "bool", "bool", "BOOL", "b1"},
    {{5, 32}, "complex32", "complex32"},
    {{5, 64}, "complex64", "complex64", "C64"},
    {{5, 128}, "complex128", "complex128"},
    {DType::fp8_e4m3, "float8_e4m3fn", "float8_e4m3fn", "F8_E4M3"},
    {{11, 8}, "float8_e4m3fnuz", "float8_e4m3fnuz", "F8_E4M3FNUZ"},
    {{12, 8}, "float8_e5m2", "float8_e5m2", "F8_E5M2"},
    {{13, 8}, "float8_e5m2fnuz", "float8_e5m2fnuz", "F8_E5M2FNUZ"},
    {{14, 8}, "float8_e8m0fnu", "float8_e8m0fnu", "F8_E8M0"},
    {{15, 6}, "float6_e2m3fn", "float6_e2m3fn", "F6_E2M3"},
    {{16, 6}, "float6_e3m2fn", "float6_e3m2fn", "F6_E3M2"},
    {DType::fp4_e2m1, "float4_e2m1fn", "float4_e2m1fn", "F4"},
});

/// The integers have no short forms, since "i8" is 8 bits to safetensors and 8 bytes to NumPy.
constexpr auto kShortForms = std::to_array<Named<DType>>({{"f16", DType::fp16},
                                                          {"half", DType::fp16},
                                                          {"f32", DType::fp32},
                                                          {"float", DType::fp32},
                                                          {"double", DType::fp64}});

DTypeNames names_of(DType dtype) {
  const auto* found = std::ranges::find(kDTypeNames, dtype, &DTypeNames::dtype);
  return found == kDTypeNames.end() ? DTypeNames{} : *found;
}

std::optional<DType> find_dtype(std::string_view DTypeNames::* column, std::string_view name) {
  const auto* found = std::ranges::find(kDTypeNames, name, column);
  return found == kDTypeNames.end() || name.empty() ? std::nullopt : std::optional(found->dtype);
}

}  // namespace

DType DType::named(std::string_view name) {
  // PyTorch's names come first, so that an error lists those.
  static constexpr auto kSpellings = [] {
    std::array<Named<DType>, 2 * kDTypeNames.size()> spellings{};
    for (std::size_t i = 0; i < kDTypeNames.size(); ++i) {
      spellings[i] = {kDTypeNames[i].pytorch, kDTypeNames[i].dtype};
      spellings[kDTypeNames.size() + i] = {kDTypeNames[i].ours, kDTypeNames[i].dtype};
    }
    return spellings;
  }();
  if (const std::optional<DType> exact = find_dtype(&DTypeNames::pytorch, name)) return *exact;
  return value_in(kSpellings, "dtype", name);
}

std::string DType::name() const { return std::string(names_of(*this).pytorch); }

bool is_known(DType dtype) {
  // For each code, a bit for each even width. A channel asks this several times for each message.
  static constexpr auto kWidths = [] {
    std::array<std::uint64_t, 256> widths{};
    for (const DTypeNames& row : kDTypeNames)
      widths[row.dtype.code] |= std::uint64_t{1} << (row.dtype.bits / 2 - 1);
    return widths;
  }();
  return dtype.bits % 2 == 0 && dtype.bits > 0 && dtype.bits <= 128 &&
         (kWidths[dtype.code] >> (dtype.bits / 2 - 1) & 1U) != 0;
}

std::string name_of(DType dtype) {
  if (!is_known(dtype)) return fmt::format("DLPack's type {} with {} bits", dtype.code, dtype.bits);
  return std::string(names_of(dtype).ours);
}

std::vector<Named<DType>> spellings_of(std::span<const DType> dtypes) {
  std::vector<Named<DType>> spellings;
  for (const DType dtype : dtypes) {
    const DTypeNames names = names_of(dtype);
    spellings.push_back({names.ours, dtype});
    if (names.pytorch != names.ours) spellings.push_back({names.pytorch, dtype});
    for (const Named<DType>& form : kShortForms) {
      if (form.value == dtype) spellings.push_back(form);
    }
  }
  return spellings;
}

std::string_view safetensors_name(DType dtype) { return names_of(dtype).safetensors; }
std::optional<DType> from_safetensors_name(std::string_view name) {
  return find_dtype(&DTypeNames::safetensors, name);
}
std::optional<DType> from_npy_name(std::string_view name) { return find_dtype(&DTypeNames::npy, name); }

void refuse_dtype(DType dtype, std::string_view what) {
  throw Unsupported(fmt::format("{} is {}, but fullwarp takes float16, bfloat16 and float32", what,
                                is_known(dtype) ? dtype.name() : name_of(dtype)));
}

DType parse_dtype(std::string_view text) {
  return value_in(spellings_of(std::array{DType::fp16, DType::bf16, DType::fp32}), "dtype", text);
}

double unit_roundoff(DType dtype) {
  require_compute_type(dtype, "the tensor");
  if (dtype == DType::fp32) return 0x1p-24;
  return dtype == DType::fp16 ? 0x1p-11 : 0x1p-8;
}

}  // namespace fullwarp
