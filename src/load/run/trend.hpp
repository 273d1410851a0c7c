#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace fullwarp::load {

/// A least-squares line through points that come one by one.
class Trend {
 public:
  void add(double x, double y) {
    const double dx = x - mean_x_;
    const double dy = y - mean_y_;
    const double weight = 1 / static_cast<double>(++count_);
    mean_x_ += dx * weight;
    mean_y_ += dy * weight;
    xx_ += dx * (x - mean_x_);
    xy_ += dx * (y - mean_y_);
    yy_ += dy * (y - mean_y_);
  }

  /// The slope if it is at least `least` and so many `errors` above zero, or else 0.
  [[nodiscard]] double clear_rise(double least, double errors = 5) const {
    constexpr std::int64_t kFewest = 5;
    if (count_ < kFewest || xx_ <= 0) return 0;
    const double slope = xy_ / xx_;
    const double error = std::sqrt(std::max(0.0, yy_ - slope * xy_) / static_cast<double>(count_ - 2) / xx_);
    return slope >= least && slope > errors * error ? slope : 0;
  }

 private:
  std::int64_t count_ = 0;
  double mean_x_ = 0, mean_y_ = 0, xx_ = 0, xy_ = 0, yy_ = 0;
};

}  // namespace fullwarp::load
