#pragma once

#include <cstdint>

#include "base/host_device.hpp"

namespace fullwarp::verify {

[[nodiscard]] FULLWARP_HOST_DEVICE constexpr std::uint64_t scramble(std::uint64_t bits) {
  // SplitMix64's finaliser.
  bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9ULL;
  bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111ebULL;
  return bits ^ (bits >> 31U);
}

/// What a buffer should hold, as a function of position, so that either side of a copy can check it alone.
struct Pattern {
  /// With 0, every word is `flip`.
  std::uint32_t seed = 1;
  std::uint32_t flip = 0;
  /// For the sum of so many copies.
  std::uint32_t times = 1;

  [[nodiscard]] FULLWARP_HOST_DEVICE constexpr std::uint32_t word(std::uint64_t index) const {
    const auto noise = static_cast<std::uint32_t>(scramble(index + (std::uint64_t{seed} << 40U)));
    return ((seed == 0 ? 0 : noise) ^ flip) * times;
  }
};

/// How a buffer differs from its pattern.
struct Mismatches {
  // The types are those of CUDA's atomics.
  unsigned long long first_byte = ~0ULL;
  unsigned long long words = 0;
};

/// Of a word that differs, on a little-endian machine.
[[nodiscard]] FULLWARP_HOST_DEVICE constexpr std::uint64_t first_wrong_byte(std::uint64_t index,
                                                                            std::uint32_t difference) {
  std::uint64_t byte = index * sizeof difference;
  for (; (difference & 0xffU) == 0; difference >>= 8U) ++byte;
  return byte;
}

}  // namespace fullwarp::verify
