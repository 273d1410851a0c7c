#pragma once

#include <cstdint>

#include "base/host_device.hpp"

namespace fullwarp::kernels {

/// Divides by multiplying (Granlund and Montgomery, 1994): a GPU has no integer divider.
/// Exact for any non-negative `int`.
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(int value) : value_(value) {
    const auto wide = static_cast<std::uint64_t>(value);
    while ((std::uint64_t{1} << shift_) < wide) ++shift_;
    multiplier_ = static_cast<std::uint32_t>((((std::uint64_t{1} << shift_) - wide) << 32) / wide + 1);
  }

  [[nodiscard]] FULLWARP_HOST_DEVICE int value() const { return value_; }

  [[nodiscard]] FULLWARP_HOST_DEVICE int quotient(int dividend) const {
    const auto low = static_cast<std::uint32_t>(dividend);
    const auto high = static_cast<std::uint32_t>((std::uint64_t{low} * multiplier_) >> 32);
    return static_cast<int>((high + low) >> shift_);
  }

  [[nodiscard]] FULLWARP_HOST_DEVICE int remainder(int dividend) const {
    return dividend - quotient(dividend) * value_;
  }

 private:
  int value_ = 1;
  std::uint32_t multiplier_ = 1;
  std::uint32_t shift_ = 0;
};

}  // namespace fullwarp::kernels
