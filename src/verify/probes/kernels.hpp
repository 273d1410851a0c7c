#pragma once

#include "device/gpu/launch.hpp"

// A `count` is a std::uint64_t. Each strides over its buffer, so any grid will do.
namespace fullwarp::verify {

/// (void* words, count, Pattern)
[[nodiscard]] gpu::Kernel fill_kernel();

/// (const void* words, count, Pattern, Mismatches*)
[[nodiscard]] gpu::Kernel check_kernel();

/// (const void* words, count, unsigned long long* sum): adds a hash of each word and its position.
[[nodiscard]] gpu::Kernel checksum_kernel();

/// (void* values, count, gpu::MatmulMode, std::uint32_t seed): standard normal values; for int8, uniform
/// ones.
[[nodiscard]] gpu::Kernel random_kernel();

/// (unsigned long long* counter): one thread adds one.
[[nodiscard]] gpu::Kernel count_kernel();

}  // namespace fullwarp::verify
