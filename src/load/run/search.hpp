#pragma once

#include <optional>
#include <utility>

namespace fullwarp::load {

/// Looks for the highest rate that holds: it doubles or halves until one holds and one fails, and then
/// closes in on the line between them.
class RateSearch {
 public:
  /// No rate under `lowest` is tried, except the first.
  RateSearch(double first, double lowest) : next_(first), lowest_(lowest) {}

  /// Empty when the search is over.
  [[nodiscard]] std::optional<double> next() const { return next_; }
  void report(bool held);
  /// Forgets every rate that held, and goes on with the highest of them.
  void retry_highest() { next_ = std::exchange(held_, std::nullopt); }

  [[nodiscard]] std::optional<double> highest_held() const { return held_; }
  [[nodiscard]] std::optional<double> lowest_failed() const { return failed_; }

 private:
  std::optional<double> next_, held_, failed_;
  double lowest_;
};

}  // namespace fullwarp::load
