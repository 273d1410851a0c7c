#include "tensor/convert.hpp"

#include <bit>
#include <cmath>
#include <numeric>
#include <vector>

#include "support/expect.hpp"

namespace fullwarp::cpu {
namespace {

using Bits = std::vector<std::uint16_t>;

class Convert : public ::testing::TestWithParam<std::tuple<Isa, DType>> {
 protected:
  void SetUp() override {
    if (!is_supported(isa())) GTEST_SKIP() << "this CPU lacks " << name_of(isa());
  }

  static Isa isa() { return std::get<0>(GetParam()); }
  static DType dtype() { return std::get<1>(GetParam()); }
  static int fraction_bits() { return dtype() == DType::fp16 ? 10 : 7; }
  static std::uint16_t infinity() { return dtype() == DType::fp16 ? 0x7c00 : 0x7f80; }

  /// From the format's definition. For infinity's bits it gives the next value up, had there been one.
  static double magnitude(int bits) {
    const int exponent = bits >> fraction_bits();
    const int fraction = bits & ((1 << fraction_bits()) - 1);
    const int bias = dtype() == DType::fp16 ? 15 : 127;
    return std::ldexp(exponent == 0 ? fraction : fraction + (1 << fraction_bits()),
                      std::max(exponent, 1) - bias - fraction_bits());
  }

  static Bits narrowed(const std::vector<float>& values) {
    Bits bits(values.size());
    narrow(values.data(), bits.data(), {.dtype = dtype(), .rows = 1, .columns = std::ssize(values)}, isa());
    return bits;
  }
};

TEST_P(Convert, EveryValueWidensExactly) {
  Bits bits(1 << 16);
  std::iota(bits.begin(), bits.end(), 0);
  std::vector<float> wide(bits.size());
  widen(bits.data(), {.dtype = dtype(), .rows = 1, .columns = std::ssize(bits)}, wide.data(), isa());
  for (int i = 0; i < 0x8000; ++i) {
    if (i > infinity()) {
      ASSERT_TRUE(std::isnan(wide[i])) << i;
      continue;
    }
    ASSERT_EQ(wide[i], i == infinity() ? INFINITY : magnitude(i)) << i;
    ASSERT_EQ(wide[i + 0x8000], -wide[i]) << i;
  }
}

TEST_P(Convert, NarrowingRoundsToNearestAndTiesToEven) {
  std::vector<float> values;
  Bits expected;
  for (int below = 0; below < infinity(); ++below) {
    const auto tie = static_cast<float>((magnitude(below) + magnitude(below + 1)) / 2);
    values.insert(values.end(), {std::nextafter(tie, 0.0F), tie, -std::nextafter(tie, INFINITY)});
    for (const int bits : {below, below + below % 2, below + 1 + 0x8000})
      expected.push_back(static_cast<std::uint16_t>(bits));
  }
  EXPECT_EQ(narrowed(values), expected);
}

TEST_P(Convert, NanAndInfinityStayWhatTheyAre) {
  for (const std::uint16_t bits : narrowed(std::vector(33, std::bit_cast<float>(0x7fffffff))))
    EXPECT_GT(bits & 0x7fff, infinity());
  EXPECT_EQ(narrowed(std::vector(33, INFINITY)), Bits(33, infinity()));
}

INSTANTIATE_TEST_SUITE_P(EachIsa, Convert,
                         ::testing::Combine(::testing::Values(Isa::baseline, Isa::avx2, Isa::avx512),
                                            ::testing::Values(DType::fp16, DType::bf16)));

}  // namespace
}  // namespace fullwarp::cpu
