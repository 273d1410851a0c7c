#pragma once

#include <cmath>
#include <optional>
#include <utility>

#include "load/schedule/schedule.hpp"

namespace fullwarp::load {

/// Looks for the highest rate that holds: it doubles or halves until one holds and one fails, and then
/// bisects between them.
class RateSearch {
 public:
  /// No rate under `lowest` is tried, except the first.
  RateSearch(double first, double lowest) : next_(first), lowest_(lowest) {}

  /// Empty when the search is over.
  [[nodiscard]] std::optional<double> next() const { return next_; }

  void report(bool held) {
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

  /// Forgets every rate that held, and goes on with the highest of them.
  void retry_highest() { next_ = std::exchange(held_, std::nullopt); }

  [[nodiscard]] std::optional<double> highest_held() const { return held_; }
  [[nodiscard]] std::optional<double> lowest_failed() const { return failed_; }

 private:
  std::optional<double> next_, held_, failed_;
  double lowest_;
};

}  // namespace fullwarp::load
