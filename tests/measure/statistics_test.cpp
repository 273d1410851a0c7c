#include "measure/statistics.hpp"

#include <numeric>
#include <random>
#include <vector>

#include "support/expect.hpp"

namespace fullwarp::measure {
namespace {

std::pair<double, double> interval_of_ranks(std::size_t count) {
  std::vector<double> ranks(count);
  std::iota(ranks.rbegin(), ranks.rend(), 1);
  const Range range = median_interval(ranks).value_or(Range{});
  return {range.low, range.high};
}

TEST(Median, IsTheMiddleOrTheMeanOfTheTwo) {
  EXPECT_EQ(median(std::vector{9.0, 1.0, 2.0}), 2);
  EXPECT_EQ(median(std::vector{9.0, 1.0, 2.0, 3.0}), 2.5);
}

TEST(MedianInterval, UsesTheRanksOfTheSignTest) {
  EXPECT_EQ(interval_of_ranks(5), std::pair(0.0, 0.0));
  EXPECT_EQ(interval_of_ranks(6), std::pair(1.0, 6.0));
  EXPECT_EQ(interval_of_ranks(10), std::pair(2.0, 9.0));
  EXPECT_EQ(interval_of_ranks(20), std::pair(6.0, 15.0));
  EXPECT_EQ(interval_of_ranks(100), std::pair(40.0, 61.0));
}

TEST(Drift, ASlopeIsDriftAndNoiseRarelyIs) {
  std::mt19937 random(1);
  std::normal_distribution<double> noise(1, 0.03);
  int found_in_noise = 0;
  int found_in_slope = 0;
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<double> series(60);
    for (double& value : series) value = noise(random);
    found_in_noise += drifts(series, 0.01) ? 1 : 0;
    for (std::size_t i = 0; i < series.size(); ++i) series[i] += 0.004 * static_cast<double>(i);
    found_in_slope += drifts(series, 0.01) ? 1 : 0;
  }
  EXPECT_LE(found_in_noise, 4);
  EXPECT_GE(found_in_slope, 195);
}

}  // namespace
}  // namespace fullwarp::measure
