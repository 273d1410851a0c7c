#pragma once

#include <cstddef>
#include <cstdint>

namespace fullwarp::link {

/// `checksum`, compiled for x86's AVX2. It takes no library type, whose inline functions could then be
/// linked in for a CPU that lacks it.
[[nodiscard]] std::uint64_t checksum_with_avx2(const void* bytes, std::size_t count);

}  // namespace fullwarp::link
