#include "kernels/divisor.hpp"

#include <gtest/gtest.h>
#include <rapidcheck.h>

namespace fullwarp::kernels {
namespace {

TEST(Divisor, AgreesWithDivision) {
  EXPECT_TRUE(rc::check([] {
    const int divisor = *rc::gen::inRange(1, 1 << *rc::gen::inRange(1, 31));
    for (const int dividend : {*rc::gen::nonNegative<int>(), divisor - 1, divisor, INT32_MAX}) {
      RC_ASSERT(Divisor(divisor).quotient(dividend) == dividend / divisor);
      RC_ASSERT(Divisor(divisor).remainder(dividend) == dividend % divisor);
    }
  }));
}

}  // namespace
}  // namespace fullwarp::kernels
