#pragma once

#include <cstdint>
#include <span>

#include "fullwarp/link/frame.hpp"

namespace fullwarp::link {

/// XXH3, of 64 bits, over the parts in a row.
[[nodiscard]] std::uint64_t checksum(std::span<const Bytes> parts);
[[nodiscard]] inline std::uint64_t checksum(Bytes bytes) { return checksum({&bytes, 1}); }

/// The same value, compiled for x86's AVX2. It takes no library type, whose inline functions could then be
/// linked in for a CPU that lacks it.
[[nodiscard]] std::uint64_t checksum_with_avx2(const void* bytes, std::size_t count);

}  // namespace fullwarp::link
