#include "tensor/dtype.hpp"

#include <array>

#include "support/expect.hpp"
#include "tensor/convert.hpp"
#include "tensor/random.hpp"

namespace fullwarp {
namespace {

TEST(DType, HasDlpacksCodesAndEachFormatsName) {
  EXPECT_EQ(DType::named("bfloat16"), (DType{4, 16}));
  EXPECT_EQ(DType::named("bf16"), DType::bf16);
  EXPECT_EQ(DType::bf16.name(), "bfloat16");
  EXPECT_EQ(name_of(DType::bf16), "bf16");
  EXPECT_EQ(safetensors_name(DType::named("float8_e5m2")), "F8_E5M2");
  EXPECT_EQ(from_safetensors_name("I8"), (DType{0, 8}));
  EXPECT_EQ(from_npy_name("i8"), (DType{0, 64}));
}

TEST(DType, AMissingNameMatchesNothing) {
  EXPECT_EQ(from_npy_name(""), std::nullopt);
  EXPECT_EQ(from_safetensors_name(""), std::nullopt);
  EXPECT_EQ(safetensors_name(DType::named("complex128")), "");
  EXPECT_EQ((DType{2, 24}.name()), "");
  EXPECT_EQ(name_of(DType{2, 24}), "DLPack's type 2 with 24 bits");
  EXPECT_THROW(static_cast<void>(DType::named("")), InvalidInput);
}

TEST(DType, OnlyComputeTypesAreParsedAndConverted) {
  EXPECT_EQ(parse_dtype("Half"), DType::fp16);
  EXPECT_THAT(message_of([] { return parse_dtype("int16"); }), HasSubstr("Choose from fp16, bf16, fp32"));
  std::array<float, 2> values{};
  const TensorView as_int16(values.data(), DType::int16, Device::cpu(), {2});
  EXPECT_THROW(static_cast<void>(to_host(as_int16, DType::fp32)), Unsupported);
  EXPECT_THROW(fill_tensor(as_int16, 1), Unsupported);
  EXPECT_THROW(static_cast<void>(random_normal(DType::fp64, {2}, 0)), Unsupported);
  EXPECT_THROW(cpu::widen(values.data(), {DType::int16, 1, 2}, values.data()), Unsupported);
}

}  // namespace
}  // namespace fullwarp
