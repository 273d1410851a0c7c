#pragma once

#include <cstdint>

#include "tensor/owned_tensor.hpp"

namespace fullwarp {

/// Standard normal values, packed on the host. They depend on the seed, the sequence and each element's
/// position alone: not on the thread count, nor on the standard library.
[[nodiscard]] OwnedTensor random_normal(DType dtype, const Extents& shape, std::uint64_t seed,
                                        std::uint64_t sequence = 0);

}  // namespace fullwarp
