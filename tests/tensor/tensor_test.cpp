#include "tensor/owned_tensor.hpp"

#include <array>
#include <cmath>

#include "support/expect.hpp"
#include "tensor/random.hpp"

namespace fullwarp {
namespace {

TEST(OwnedTensor, ACopyFollowsTheStridesAndConvertsTheDtype) {
  const std::array<float, 6> rows{1, 2, 3, 4, 5, 6};
  const OwnedTensor transposed =
      to_host({rows.data(), DType::fp32, Device::cpu(), {3, 2}, {1, 3}}, DType::bf16);
  EXPECT_EQ(transposed.bytes(), 12U);
  const OwnedTensor wide = to_host(transposed.view(), DType::fp32);
  EXPECT_THAT(std::vector(wide.floats().begin(), wide.floats().end()), ElementsAre(1, 4, 2, 5, 3, 6));
}

TEST(OwnedTensor, ASizeThatOverflowsIsOutOfMemory) {
  EXPECT_THROW(OwnedTensor(DType::fp32, {1LL << 31, 1LL << 31, 1LL << 31}), OutOfMemory);
}

TEST(RandomNormal, HasTheMomentsOfAStandardNormal) {
  const OwnedTensor values = random_normal(DType::fp32, {200'001}, 1);
  const auto moment = [&](int power) {
    double sum = 0;
    for (const float value : values.floats()) sum += std::pow(value, power);
    return sum / 200'001;
  };
  EXPECT_NEAR(moment(1), 0, 0.01);
  EXPECT_NEAR(moment(2), 1, 0.015);
  EXPECT_NEAR(moment(4), 3, 0.1);
}

TEST(RandomNormal, DependsOnTheSeedAndTheSequenceAlone) {
  const auto at_9000 = [](std::int64_t size, std::uint64_t seed, std::uint64_t sequence) {
    return random_normal(DType::fp32, {size}, seed, sequence).floats()[9000];
  };
  EXPECT_EQ(at_9000(9001, 5, 0), at_9000(50000, 5, 0));
  EXPECT_NE(at_9000(9001, 5, 0), at_9000(9001, 6, 0));
  EXPECT_NE(at_9000(9001, 5, 1), at_9000(9001, 6, 0));
}

}  // namespace
}  // namespace fullwarp
