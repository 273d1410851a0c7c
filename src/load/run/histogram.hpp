#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "load/clock.hpp"
#include "load/results/records.hpp"

namespace fullwarp::load {

/// Counts times in buckets 0.1% wide, so its memory does not grow with their number.
class Histogram {
 public:
  void add(Nanos time);
  void clear();

  /// Serialises it as one line.
  [[nodiscard]] std::string text() const;
  /// Adds another histogram's `text`. Throws `InvalidInput`.
  void merge(const std::string& text);

  [[nodiscard]] std::int64_t count() const { return count_; }
  /// In milliseconds; empty without values. It is the nearest rank: never a blend of two values.
  /// `missing` more values count as larger than all, and it is empty if it falls on one of them.
  [[nodiscard]] std::optional<double> quantile(double fraction, std::int64_t missing = 0) const;
  [[nodiscard]] std::optional<double> mean() const;
  [[nodiscard]] std::optional<records::Distribution> describe() const;

 private:
  static constexpr int kBucketBits = 10;

  /// Ranks count from 1.
  [[nodiscard]] std::optional<double> at_rank(std::int64_t rank) const;

  /// One for each doubling, made when it is first needed.
  std::array<std::vector<std::int64_t>, 64> octaves_;
  std::int64_t count_ = 0;
  double sum_ns_ = 0;
  Nanos least_ = Nanos::max(), most_{};
};

}  // namespace fullwarp::load
