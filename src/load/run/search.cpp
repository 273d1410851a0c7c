#include "load/run/search.hpp"

#include <cmath>

#include "load/schedule/schedule.hpp"

namespace fullwarp::load {

void RateSearch::report(bool held) {
  // A finer answer would be lost in the noise from one step to the next.
  constexpr double kCloseEnough = 1.05;
  (held ? held_ : failed_) = next_;
  next_.reset();
  if (held_ && failed_) {
    const double middle = std::sqrt(*held_ * *failed_);
    const double third_digit = std::pow(10, std::floor(std::log10(middle)) - 2);
    if (*failed_ > *held_ * kCloseEnough) next_ = std::round(middle / third_digit) * third_digit;
  } else if (held_ && 2 * *held_ <= kHighestRate) {
    next_ = 2 * *held_;
  } else if (failed_ && *failed_ / 2 >= lowest_) {
    next_ = *failed_ / 2;
  }
}

}  // namespace fullwarp::load
