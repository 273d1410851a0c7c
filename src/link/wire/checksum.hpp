#pragma once

#include <cstdint>
#include <span>

#include "fullwarp/link/frame.hpp"

namespace fullwarp::link {

/// XXH3, of 64 bits, over the parts in a row.
[[nodiscard]] std::uint64_t checksum(std::span<const Bytes> parts);
[[nodiscard]] inline std::uint64_t checksum(Bytes bytes) { return checksum({&bytes, 1}); }

}  // namespace fullwarp::link
