#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>

#include "device/gpu/matmul_mode.hpp"

namespace fullwarp::verify {

/// Recomputes one element of a product of standard normal matrices, from its two operand rows as they are
/// stored. Empty if the stored `result` is right to within the mode's rounding; else what is wrong.
[[nodiscard]] std::optional<std::string> check_dot_product(gpu::MatmulMode mode,
                                                           std::span<const std::byte> left,
                                                           std::span<const std::byte> right,
                                                           std::span<const std::byte> result);

}  // namespace fullwarp::verify
