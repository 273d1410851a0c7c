#pragma once

#include <cstddef>
#include <optional>

#include "fullwarp/core/allocator.hpp"

namespace fullwarp::cpu {

/// Linux grants memory that it does not have, and kills the process when it is touched. This allocator
/// throws `OutOfMemory` first. A large block is resident on return, so the next request sees it as used.
[[nodiscard]] Allocator& host_allocator();

/// Throws `OutOfMemory` unless `bytes` fit in `available` with a margin for everything else.
void require_room(std::size_t bytes, std::optional<std::size_t> available);

}  // namespace fullwarp::cpu
