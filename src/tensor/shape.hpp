#pragma once

#include <cstddef>
#include <string>

#include "fullwarp/tensor/view.hpp"

namespace fullwarp {

[[nodiscard]] bool is_empty(const Extents& shape);

/// Throws `OutOfMemory` if the count overflows.
[[nodiscard]] std::size_t element_count(const Extents& shape);

/// "[1, 8, 512, 64]"
[[nodiscard]] std::string to_text(const Extents& shape);

}  // namespace fullwarp
