#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>

#include "fullwarp/core/error.hpp"

namespace fullwarp {

template <std::integral T>
[[nodiscard]] constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <std::integral T>
[[nodiscard]] constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

/// The size of a block of memory. A product that overflows is one that no machine can hold.
[[nodiscard]] inline std::size_t checked_bytes(std::initializer_list<std::int64_t> factors) {
  std::int64_t product = 1;
  for (const std::int64_t factor : factors) {
    if (__builtin_mul_overflow(product, factor, &product)) throw OutOfMemory("it needs more than 8 EiB");
  }
  return static_cast<std::size_t>(product);
}

}  // namespace fullwarp
